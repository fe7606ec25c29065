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
	feeds   map[*feed]Shelf
	used    allowances
}

var processStart = time.Now()

// Close implements Store.
func (*Memory) Close() {}

// Since implements Store.
func (*Memory) Since(context.Context) (time.Time, error) { return processStart, nil }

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

func (s items) live() Entries {
	live, now := Entries{}, time.Now()
	for id, i := range s {
		if now.Before(i.expires) {
			live[id] = i.value
		}
	}
	return live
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
	return m.shelves[shelf].live(), nil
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
		m.remove(shelf, id)
		return true, nil
	}
	err := m.put(shelf, Entries{id: value}, ttl)
	return err == nil, err
}

// Clear implements Store.
func (m *Memory) Clear(_ context.Context, shelf Shelf) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	for id := range m.shelves[shelf] {
		m.remove(shelf, id)
	}
	delete(m.shelves, shelf)
	return nil
}

func (m *Memory) remove(shelf Shelf, id string) {
	delete(m.shelves[shelf], id)
	m.announce(shelf, change{id, nil})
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
	evicted, err := s.inTheWay(shelf.Space, entries, now)
	if err != nil {
		return err
	}
	for _, id := range evicted {
		m.remove(shelf, id)
	}
	for id, value := range entries {
		s[id] = item{value, now.Add(ttl)}
		m.announce(shelf, change{id, value})
	}
	return nil
}

// inTheWay returns the ids that must go for entries to fit.
func (s items) inTheWay(space *Space, entries Entries, now time.Time) ([]string, error) {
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
		return nil, nil
	case !space.Evicts || len(entries) > space.PerOwner:
		return nil, ErrFull
	}
	ids := slices.DeleteFunc(slices.Collect(maps.Keys(s)), func(id string) bool { return entries[id] != nil })
	slices.SortFunc(ids, func(a, b string) int { return s[a].expires.Compare(s[b].expires) })
	// A little more than is needed, so that a full shelf is not sorted on every write.
	return ids[:min(len(ids), n+space.PerOwner/8)], nil
}
