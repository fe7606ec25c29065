package proxy

import (
	"context"
	"time"

	"github.com/postern-proxy/postern/internal/store"
)

var passSpace = &store.Space{Name: "pass.v1", PerOwner: 4096, Evicts: true}

// storedPasses lets a client follow a redirect on any replica. The store bounds its own waits.
type storedPasses struct{ store store.Store }

func (s storedPasses) Keep(caller, url, route string, ttl time.Duration) error {
	return s.store.Put(context.Background(), store.Shelf{Space: passSpace, Owner: caller}, store.Entries{url: []byte(route)}, ttl)
}

func (s storedPasses) Find(caller, url string) (string, error) {
	route, err := s.store.Get(context.Background(), store.Shelf{Space: passSpace, Owner: caller}, url)
	return string(route), err
}
