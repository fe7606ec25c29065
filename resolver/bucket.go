package resolver

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/rules"
)

const (
	maxAge          = 5 * time.Minute // bounds how stale a connection's address check can be
	idleTimeout     = time.Minute
	sweepInterval   = 15 * time.Second
	maxIdlePerScope = 256
	maxIdle         = 2048
)

// bucket holds the connections of one pool key, under its shard's lock.
type bucket struct {
	*shard
	pool *Pool
	key  poolKey

	callers   int         // connecting or connected
	links     []*link     // idle HTTP/1.1, newest last, and HTTP/2 whether idle or busy
	dialling  *sharedDial // may yield HTTP/2, so it is worth waiting for
	onlyHTTP1 bool        // what the origin last chose
	orphaned  bool        // its route has left the policy
	sweeper   *time.Timer
}

type sharedDial struct {
	done chan struct{}
	err  error
}

// takeOrDial prefers a pooled connection, and reports whether it found one.
func (b *bucket) takeOrDial(ctx context.Context, g *rules.Grant) (*link, bool, error) {
	for {
		l, shared, mustDial := b.next()
		switch {
		case mustDial:
			l, err := b.dial(ctx, g, shared)
			return l, false, err
		case l == nil:
			if err := shared.wait(ctx); err != nil {
				return nil, false, err
			}
		case l.h1 == nil || l.h1.Alive():
			return l, true, nil
		default:
			b.giveBack(l, false)
		}
	}
}

// next gives the caller a link, or a dial to wait for, or tells it to dial.
func (b *bucket) next() (l *link, shared *sharedDial, mustDial bool) {
	now := time.Now()
	b.mu.Lock()
	defer b.mu.Unlock()
	if l := b.take(now); l != nil {
		return l, nil, false
	}
	if !b.key.offerHTTP2 || b.onlyHTTP1 {
		return nil, nil, true
	}
	if b.dialling != nil {
		return nil, b.dialling, false
	}
	b.dialling = &sharedDial{done: make(chan struct{})}
	return nil, b.dialling, true
}

// wait passes on the dial's refusal, so that a burst to a dead origin does not
// time out one call after another. The dialling call's own cancellation is not passed on.
func (d *sharedDial) wait(ctx context.Context) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-d.done:
	}
	if refused, ok := errors.AsType[*refusal.Error](d.err); ok {
		return new(*refused)
	}
	return nil
}

// dial opens a link and, if it is HTTP/2, offers it to other calls at once.
func (b *bucket) dial(ctx context.Context, g *rules.Grant, shared *sharedDial) (*link, error) {
	l, err := b.pool.open(ctx, g, b.key.offerHTTP2)
	b.mu.Lock()
	defer b.mu.Unlock()
	if shared != nil {
		if g.Check() == nil { // an ended grant says nothing about the origin
			shared.err = err
		}
		b.dialling = nil
		close(shared.done)
	}
	if err != nil {
		return nil, err
	}
	b.onlyHTTP1 = l.h2 == nil
	if l.h2 != nil {
		b.list(l)
	}
	return l, nil
}

// giveBack ends one call's use of l.
func (b *bucket) giveBack(l *link, reusable bool) {
	now := time.Now()
	b.mu.Lock()
	defer b.mu.Unlock()
	b.pool.countWide(l, -1)
	if l.calls--; l.calls > 0 {
		return
	}
	idle := b.pool.idle.Add(1)
	l.idleSince = now
	full := idle > b.pool.maxIdle || len(b.links) >= maxIdlePerScope
	switch {
	case !reusable || full || l.retired || l.stale(now) || b.orphaned || b.pool.closed.Load():
		b.unlist(l)
		b.retire(l)
	case l.h1 != nil:
		b.list(l)
	}
}

// retireIfAlone retires l if the caller is its only call.
func (b *bucket) retireIfAlone(l *link) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if l.calls > 1 {
		return false
	}
	b.unlist(l)
	b.retire(l)
	return true
}

func (b *bucket) leave() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.callers--
	b.forgetIfEmpty()
}

func (b *bucket) sweep() {
	now := time.Now()
	b.mu.Lock()
	defer b.mu.Unlock()
	b.retireWhere(func(l *link) bool { return l.stale(now) })
	if len(b.links) > 0 {
		b.sweeper.Reset(sweepInterval)
		return
	}
	b.sweeper = nil
	b.forgetIfEmpty()
}

// The methods below need the lock held.

func (l *link) stale(now time.Time) bool {
	return now.Sub(l.born) >= maxAge || l.calls == 0 && now.Sub(l.idleSince) >= idleTimeout
}

func (b *bucket) take(now time.Time) *link {
	for i := len(b.links) - 1; i >= 0; i-- {
		l := b.links[i]
		usable := !l.stale(now) && l.hasRoom() && (!l.wide || b.pool.wideCalls.Load() < maxWideCalls)
		if !usable && l.calls > 0 {
			continue
		}
		if !usable || l.h1 != nil {
			b.links = slices.Delete(b.links, i, i+1)
		}
		if !usable {
			b.retire(l)
			continue
		}
		b.pool.countWide(l, 1)
		if l.calls++; l.calls == 1 {
			b.pool.idle.Add(-1)
		}
		return l
	}
	return nil
}

func (b *bucket) list(l *link) {
	b.links = append(b.links, l)
	if b.sweeper == nil {
		b.sweeper = time.AfterFunc(sweepInterval, b.sweep)
	}
}

func (b *bucket) unlist(l *link) {
	b.links = slices.DeleteFunc(b.links, func(other *link) bool { return other == l })
}

// retire closes an unlisted link, now if it is idle and else after its last call.
func (b *bucket) retire(l *link) {
	l.retired = true
	if l.calls == 0 {
		b.pool.idle.Add(-1)
		go l.close() // TLS's goodbye can block
	}
}

func (b *bucket) retireWhere(done func(*link) bool) {
	b.links = slices.DeleteFunc(b.links, func(l *link) bool {
		if done(l) {
			b.retire(l)
		}
		return l.retired
	})
}

func (b *bucket) forgetIfEmpty() {
	// A sweep that was already running can outlive its bucket's place in the map.
	if b.callers > 0 || len(b.links) > 0 || b.buckets[b.key] != b {
		return
	}
	delete(b.buckets, b.key)
	if b.sweeper != nil {
		b.sweeper.Stop()
	}
}
