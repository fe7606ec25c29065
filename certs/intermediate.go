package certs

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"
)

const (
	sourceTimeout = 10 * time.Second
	firstRetry    = 500 * time.Millisecond
	longestRetry  = time.Minute
)

// A source provides the CA that signs leaves, and is asked again half-way
// through that CA's life. Nothing after it knows where the root is kept.
type source func(context.Context) (*signer, error)

// delegate makes an intermediate under s, or returns s itself if its chain has no room for one.
func (s *signer) delegate(domains []string) (*signer, error) {
	switch {
	case s.allowsIntermediate():
		return s.newIntermediate(domains)
	case !s.confinedTo(domains):
		return nil, errors.New("name_constraints need an intermediate, and the CA's chain has no room for one or stops short of its root; " +
			"supply a CA that has room, or one that carries the constraints itself and excludes every IP address")
	}
	return s, s.checkExpiry()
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

// A renewingSigner serves the CA that it has for as long as that is valid, whatever becomes of the source.
type renewingSigner struct {
	source source
	warn   func(error)

	renewing sync.Mutex
	held     atomic.Pointer[holding]
}

// A holding is the outcome of the latest attempt at renewal.
type holding struct {
	signer         *signer
	from, until    time.Time // when signer can be used
	tried, renewAt time.Time
	err            error
	backoff        time.Duration
}

func (h *holding) usable() bool { return h != nil && within(time.Now(), h.from, h.until) }

// current waits for the source only if there is no valid CA.
func (r *renewingSigner) current(ctx context.Context) (*signer, error) {
	if held := r.held.Load(); held.usable() {
		return held.signer, nil
	}
	return r.renew(context.WithoutCancel(ctx)) // others wait for the same attempt
}

// renew asks the source if that is due.
func (r *renewingSigner) renew(ctx context.Context) (*signer, error) {
	r.renewing.Lock()
	defer r.renewing.Unlock()
	held := r.held.Load()
	if held != nil && within(time.Now(), held.tried, held.renewAt) {
		return held.signer, held.err
	}
	limited, cancel := context.WithTimeout(ctx, sourceTimeout)
	defer cancel()
	next, err := r.source(limited)
	now := time.Now().Round(0) // certificates live by the wall clock
	if err == nil {
		until := next.expiry()
		r.held.Store(&holding{signer: next, from: now, until: until, tried: now, renewAt: now.Add(max(until.Sub(now)/2, time.Millisecond))})
		return next, nil
	}
	err = fmt.Errorf("making an intermediate CA: %w", err)
	if held != nil && ctx.Err() == nil {
		r.held.Store(held.failed(now, err))
		r.warn(fmt.Errorf("%w; the one in use ends at %s", err, held.until.UTC().Format(time.RFC3339)))
	}
	return nil, err
}

// failed puts off the next attempt, with jitter so that a fleet does not come back at once.
func (h holding) failed(now time.Time, err error) *holding {
	h.backoff = min(max(2*h.backoff, firstRetry), longestRetry)
	h.err, h.tried, h.renewAt = err, now, now.Add(h.backoff-rand.N(h.backoff/4))
	return &h
}

// replace ends the use of the present CA.
func (r *renewingSigner) replace() {
	r.renewing.Lock()
	defer r.renewing.Unlock()
	r.held.Store(&holding{signer: r.held.Load().signer})
}

// within has a lower bound because the clock can be set back.
func within(t, from, until time.Time) bool { return !t.Before(from) && t.Before(until) }
