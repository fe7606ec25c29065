package toolgate

import (
	"errors"
	"testing"
	"time"

	"github.com/postern-proxy/postern/internal/store"
)

func TestForgetDropsOneCallersHandles(t *testing.T) {
	g := &Gate{store: new(store.Memory)}
	ended, other := store.Shelf{Space: handleSpace, Owner: "ended"}, store.Shelf{Space: handleSpace, Owner: "other"}
	handles := store.Entries{"handle": []byte("tool")}
	err := errors.Join(g.store.Put(t.Context(), ended, handles, time.Hour), g.store.Put(t.Context(), other, handles, time.Hour), g.Forget(t.Context(), "ended"))
	gone, _ := g.store.List(t.Context(), ended)
	kept, _ := g.store.List(t.Context(), other)
	if err != nil || len(gone) != 0 || len(kept) != 1 {
		t.Errorf("got %d and %d handles (error %v), want 0 and 1", len(gone), len(kept), err)
	}
}
