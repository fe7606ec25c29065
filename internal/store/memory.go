package store

import (
	"bytes"
	"context"
	"maps"
	"slices"
	"sync"
	"time"
)

// sweepEvery is how often a write also clears out the shelves that nobody visits any more.
const sweepEvery = time.Minute

// Memory is the Store of a single process. The zero value is ready to use.
type Memory struct {
	mu      sync.RWMutex
	shelves map[Shelf]items
	swept   time.Time
}

type items map[string]item

type item struct {
	value   []byte
	expires time.Time
}

func (s items) get(id string, now time.Time) []byte {
	if found := s[id]; now.Before(found.expires) {
		return found.value
	}
	return nil
}

func (s items) sweep(now time.Time) {
	maps.DeleteFunc(s, func(_ string, i item) bool { return !now.Before(i.expires) })
}

// Get implements Store.
func (m *Memory) Get(_ context.Context, shelf Shelf, id string) ([]byte, error) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.shelves[shelf].get(id, time.Now()), nil
}

// List implements Store.
func (m *Memory) List(_ context.Context, shelf Shelf) (Entries, error) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	live, now := Entries{}, time.Now()
	for id, i := range m.shelves[shelf] {
		if now.Before(i.expires) {
			live[id] = i.value
		}
	}
	return live, nil
}

// Put implements Store.
func (m *Memory) Put(_ context.Context, shelf Shelf, entries Entries, ttl time.Duration) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.put(shelf, entries, ttl)
}

// Swap implements Store.
func (m *Memory) Swap(_ context.Context, shelf Shelf, id string, old, value []byte, ttl time.Duration) (bool, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !bytes.Equal(m.shelves[shelf].get(id, time.Now()), old) {
		return false, nil
	}
	if value == nil {
		delete(m.shelves[shelf], id)
		return true, nil
	}
	err := m.put(shelf, Entries{id: value}, ttl)
	return err == nil, err
}

func (m *Memory) put(shelf Shelf, entries Entries, ttl time.Duration) error {
	now := time.Now()
	if now.Sub(m.swept) >= sweepEvery {
		m.swept = now
		maps.DeleteFunc(m.shelves, func(_ Shelf, s items) bool { s.sweep(now); return len(s) == 0 })
	}
	if m.shelves == nil {
		m.shelves = map[Shelf]items{}
	}
	if m.shelves[shelf] == nil {
		m.shelves[shelf] = items{}
	}
	s := m.shelves[shelf]
	if err := s.makeRoom(shelf.Space, entries, now); err != nil {
		return err
	}
	for id, value := range entries {
		s[id] = item{value, now.Add(ttl)}
	}
	return nil
}

func (s items) makeRoom(space *Space, entries Entries, now time.Time) error {
	excess := func() int {
		n := len(s) - space.PerOwner
		for id := range entries {
			if _, replaces := s[id]; !replaces {
				n++
			}
		}
		return n
	}
	if excess() > 0 {
		s.sweep(now)
	}
	n := excess()
	switch {
	case n <= 0:
		return nil
	case !space.Evicts || len(entries) > space.PerOwner:
		return ErrFull
	}
	ids := slices.DeleteFunc(slices.Collect(maps.Keys(s)), func(id string) bool { return entries[id] != nil })
	slices.SortFunc(ids, func(a, b string) int { return s[a].expires.Compare(s[b].expires) })
	// A little more than is needed, so that a full shelf is not sorted on every write.
	for _, id := range ids[:min(len(ids), n+space.PerOwner/8)] {
		delete(s, id)
	}
	return nil
}
