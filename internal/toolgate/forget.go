package toolgate

import (
	"context"
	"errors"

	"github.com/postern-proxy/postern/internal/store"
)

// Forget drops the handles and continuations of a caller that has ended.
func (g *Gate) Forget(ctx context.Context, caller string) error {
	return errors.Join(
		g.store.Clear(ctx, store.Shelf{Space: handleSpace, Owner: caller}),
		g.store.Clear(ctx, store.Shelf{Space: continuationSpace, Owner: caller}),
	)
}
