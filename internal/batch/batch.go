// Package batch lets concurrent callers share one fetch without ever seeing a stale result.
//
// Unlike singleflight, a caller never joins a fetch that is under way: it
// waits for the next one. So whatever changed before Do was called is in its result.
package batch

import (
	"context"
	"errors"
	"sync"
	"time"
)

// ErrTimeout means that the result did not come within the Group's timeout.
var ErrTimeout = errors.New("the shared fetch took too long")

// Once a fetch has served a crowd, the next starts no sooner than busyInterval
// after it. That caps the fetch rate under load, and a few callers never pay for it.
const (
	crowd        = 8
	busyInterval = time.Millisecond
)

// overlap bounds a key's fetches in flight. The next round waits for the running
// one for only this share of the timeout, and so keeps the rest for its own fetch.
const overlap = 10

// Group runs one fetch per key at a time while fetches are quick, and keeps nothing for an idle key.
type Group[K comparable, V any] struct {
	fetch   func(context.Context, K) (V, error)
	timeout time.Duration

	mu sync.Mutex
	// next has an entry for each key with a worker: the round still open to callers, or nil.
	next map[K]*round[V]
}

type round[V any] struct {
	callers int
	done    chan struct{}
	value   V
	err     error
}

// New returns a Group in which neither a caller nor a fetch waits longer than timeout.
func New[K comparable, V any](timeout time.Duration, fetch func(context.Context, K) (V, error)) *Group[K, V] {
	return &Group[K, V]{fetch: fetch, timeout: timeout, next: map[K]*round[V]{}}
}

// Do returns the result of a fetch that started after Do was called. The value
// is shared, so treat it as read-only. Cancelling ctx affects only this caller.
func (g *Group[K, V]) Do(ctx context.Context, key K) (V, error) {
	var zero V
	if err := ctx.Err(); err != nil {
		return zero, err
	}
	timer := time.NewTimer(g.timeout)
	defer timer.Stop()
	r := g.join(key)
	select {
	case <-r.done:
		return r.value, r.err
	case <-ctx.Done():
		return zero, ctx.Err()
	case <-timer.C:
		return zero, ErrTimeout
	}
}

func (g *Group[K, V]) join(key K) *round[V] {
	g.mu.Lock()
	defer g.mu.Unlock()
	r, working := g.next[key]
	if r == nil {
		r = &round[V]{done: make(chan struct{})}
		g.next[key] = r
	}
	if !working {
		go g.work(key)
	}
	r.callers++
	return r
}

// take closes the open round to further callers. If there is none, the worker retires.
func (g *Group[K, V]) take(key K) *round[V] {
	g.mu.Lock()
	defer g.mu.Unlock()
	r := g.next[key]
	if r == nil {
		delete(g.next, key)
	} else {
		g.next[key] = nil
	}
	return r
}

func (g *Group[K, V]) work(key K) {
	for r := g.take(key); r != nil; r = g.take(key) {
		start := time.Now()
		go g.run(key, r)
		select {
		case <-r.done:
		case <-time.After(g.timeout / overlap):
		}
		if r.callers >= crowd {
			time.Sleep(busyInterval - time.Since(start))
		}
	}
}

func (g *Group[K, V]) run(key K, r *round[V]) {
	ctx, cancel := context.WithTimeout(context.Background(), g.timeout)
	defer cancel()
	r.value, r.err = g.fetch(ctx, key)
	close(r.done)
}
