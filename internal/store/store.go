// Package store keeps the short-lived state that replicas share.
package store

import (
	"context"
	"errors"
	"time"
)

// Space is one kind of entry, with the rules that bound it.
type Space struct {
	// Name is part of every stored key, so it carries the version of its values' format, as in "handle.v1".
	Name string
	// PerOwner bounds an owner's entries.
	PerOwner int
	// Evicts makes room in a full shelf by dropping the entries that would expire soonest. Otherwise a new entry is refused with ErrFull.
	Evicts bool
	// Fragile entries must never come back from a snapshot or a stale replica, so they vanish whenever Redis restarts or fails over.
	Fragile bool
}

// Shelf is one owner's entries in a Space. The owner is usually a sandbox.
type Shelf struct {
	Space *Space
	Owner string
}

// Entries are values by id. No value is empty, and none may be changed once a Store has it or has returned it.
type Entries map[string][]byte

// Store is safe for concurrent use. Each method is atomic. An error other than ErrFull is a store_unavailable refusal.
type Store interface {
	// Get returns nil if there is no such entry.
	Get(ctx context.Context, shelf Shelf, id string) ([]byte, error)
	// List returns all of a shelf.
	List(ctx context.Context, shelf Shelf) (Entries, error)
	// Put adds or replaces entries, each to last for ttl.
	Put(ctx context.Context, shelf Shelf, entries Entries, ttl time.Duration) error
	// Swap replaces an entry if it still is old, and reports whether it was. Nil stands for no entry, on either side.
	Swap(ctx context.Context, shelf Shelf, id string, old, value []byte, ttl time.Duration) (bool, error)
	// Clear removes all of a shelf.
	Clear(ctx context.Context, shelf Shelf) error
	// Watch tells w of a shelf until ctx ends.
	Watch(ctx context.Context, shelf Shelf, w Watcher)
	// Allow counts a call against all of the rates and returns zero, or against none and says when to try again.
	Allow(ctx context.Context, rates ...Rate) (retryAfter time.Duration, err error)
	// Since is the time from which the store has forgotten nothing.
	Since(ctx context.Context) (time.Time, error)
	// Close releases the store. End every Watch first.
	Close()
}

// Rate allows Calls in each Period, at once or spread out, to all who use its Key.
type Rate struct {
	Key    string
	Calls  int
	Period time.Duration
}

// cost is the time in which the allowance regains one call.
func (r Rate) cost() time.Duration { return r.Period / time.Duration(r.Calls) }

// Watcher keeps a copy of a shelf. Its methods are called one at a time, by the goroutine that called Watch.
type Watcher interface {
	// Reset gives the whole shelf, at the start and after each gap.
	Reset(all Entries)
	// Change gives an entry's new value, or nil if it was removed. An entry expires without one.
	Change(id string, value []byte)
	// Lost says that changes may be missed until the next Reset.
	Lost()
}

// ErrFull says that a shelf which does not evict has no room.
var ErrFull = errors.New("the store has no room for another entry of this kind")
