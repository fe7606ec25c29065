package certs

import (
	"context"
	"fmt"
	"sync"
	"time"
)

// A source provides the CA that signs leaves, and is asked again half-way
// through that CA's life. Nothing after it knows where the root is kept.
type source func(context.Context) (*signer, error)

// localSource makes intermediates under ca, or uses ca itself if its chain has no room for one.
func localSource(ca *signer) source {
	if !ca.allowsIntermediate() {
		return func(context.Context) (*signer, error) { return ca, nil }
	}
	return func(context.Context) (*signer, error) { return ca.newIntermediate() }
}

// allowsIntermediate is false also for a chain that stops short of its root, whose limit is unknown.
func (s *signer) allowsIntermediate() bool {
	for below, cert := range s.chain {
		if cert.MaxPathLen == below {
			return false
		}
	}
	return selfIssued(s.top())
}

// A renewingSigner renews on use rather than on a timer, which would not count time spent suspended.
type renewingSigner struct {
	source source

	mu          sync.Mutex
	signer      *signer
	from, until time.Time
}

func (r *renewingSigner) current(ctx context.Context) (*signer, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	now := time.Now().Round(0) // certificates live by the wall clock
	if within(now, r.from, r.until) {
		return r.signer, nil
	}
	next, err := r.source(ctx)
	if err != nil {
		return nil, fmt.Errorf("making an intermediate CA: %w", err)
	}
	r.signer, r.from, r.until = next, now, now.Add(next.expiry().Sub(now)/2)
	return next, nil
}

// within has a lower bound because the clock can be set back.
func within(t, from, until time.Time) bool { return !t.Before(from) && t.Before(until) }
