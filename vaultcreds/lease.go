package vaultcreds

import (
	"context"
	"io/fs"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/postern-proxy/postern/rules"
)

const (
	// maxLeases bounds the leases that are being read, in use or waiting to be revoked.
	maxLeases = 1024
	// mintTimeout is Vault's own default limit on a request. To hang up sooner could lose a lease's id.
	mintTimeout = 90 * time.Second
	// maxRetrying bounds the failed revocations that are tried again at one time.
	maxRetrying = 16
	// lastRevocations is how long closing waits for leases to be revoked.
	lastRevocations = 5 * time.Second
)

// leases reads secrets that are made for one call, and sees each lease revoked.
type leases struct {
	session  *session
	retrying chan struct{}
	closing  chan struct{}
	running  sync.WaitGroup
	open     atomic.Int64
	failed   atomic.Int64

	mu     sync.Mutex
	places int // taken, of maxLeases
	closed bool
}

func newLeases(s *session) *leases {
	return &leases{session: s, retrying: make(chan struct{}, maxRetrying), closing: make(chan struct{})}
}

// mint reads a secret for one caller, who must call end when done with it. The
// read outlives a caller that gives up, because only its answer names the lease.
func (l *leases) mint(ctx context.Context, ref rules.VaultRef, deadline time.Time) (s *secret, end func(), err error) {
	if err := ctx.Err(); err != nil {
		return nil, nil, err
	}
	type result struct {
		secret *secret
		err    error
	}
	results, ended := make(chan result), make(chan struct{})
	err = l.start(func() {
		ctx, cancel := context.WithTimeout(l.session.ctx, mintTimeout)
		defer cancel()
		var data fields
		answer, t, err := l.session.doHolding(ctx, request{op: opMint, method: http.MethodGet, path: ref.Path, data: &data})
		defer l.session.release(t)
		var r result
		if r.err = err; err == nil {
			r.secret, r.err = data.minted(answer, ref.Field)
		}
		select {
		case results <- r:
		case <-ended:
		}
		l.revokeAfter(ended, answer)
	})
	if err != nil {
		return nil, nil, err
	}
	end = sync.OnceFunc(func() { close(ended) })
	select {
	case r := <-results:
		if err = r.err; err == nil {
			return r.secret, end, nil
		}
	case <-ctx.Done():
		err = ctx.Err()
	case <-time.After(time.Until(deadline)):
		err = vaultTooSlow()
	}
	end()
	return nil, nil, err
}

func (f fields) minted(answer reply, field string) (*secret, error) {
	switch {
	case answer.missing:
		return nil, errNoSecret
	case answer.LeaseID != "" && !fs.ValidPath(answer.LeaseID):
		return nil, unavailable(keyPath, "vault's lease has an id that cannot be revoked")
	}
	return f.secret(field, 0)
}

// start takes a place before there is a lease, so that no lease is ever without one.
func (l *leases) start(work func()) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		return errClosed
	}
	if l.places == maxLeases {
		return unavailable("", "too many vault leases are in use or wait to be revoked")
	}
	l.places++
	l.running.Go(func() {
		work()
		l.mu.Lock()
		defer l.mu.Unlock()
		l.places--
	})
	return nil
}

// discard revokes a lease that came unasked.
func (l *leases) discard(answer reply) {
	now := make(chan struct{})
	close(now)
	if l.start(func() { l.revokeAfter(now, answer) }) != nil {
		l.revoke(answer.LeaseID)
	}
}

// revokeAfter returns once the answer's lease, if it has one, is revoked or has expired.
func (l *leases) revokeAfter(ended <-chan struct{}, answer reply) {
	if answer.LeaseID == "" {
		return
	}
	l.open.Add(1)
	defer l.open.Add(-1)
	expires := time.Now().Add(answer.LeaseTTL.duration())
	select {
	case <-ended:
	case <-l.closing:
	}
	closing := l.closing
	for done, failures := l.revoke(answer.LeaseID), 0; !done && time.Now().Before(expires); failures++ {
		select {
		case <-time.After(backOff(failures)):
		case <-closing:
			closing, failures = nil, 0
		case <-l.session.ctx.Done():
			return
		}
		l.retrying <- struct{}{}
		done = l.revoke(answer.LeaseID)
		<-l.retrying
	}
}

// revoke reports whether there is nothing more to try.
func (l *leases) revoke(id string) (done bool) {
	if !fs.ValidPath(id) { // dot segments would lead to another endpoint
		l.failed.Add(1)
		return true
	}
	ctx, cancel := context.WithTimeout(l.session.ctx, loginTimeout)
	defer cancel()
	_, err := l.session.do(ctx, request{op: opRevoke, method: http.MethodPut, path: "sys/leases/revoke/" + id})
	if err != nil {
		l.failed.Add(1)
	}
	return err == nil
}

func (l *leases) close() {
	l.mu.Lock()
	if !l.closed {
		l.closed = true
		close(l.closing)
	}
	l.mu.Unlock()
	waitAtMost(&l.running, lastRevocations)
}
