package batch

import (
	"runtime"
	"sync"
)

// Quick is a Group for work so short that nobody is ever seen waiting for it.
// Under load a caller first lets the goroutines that are ready to run catch up,
// and they share one fetch. As in a Group, that starts after they all arrived,
// and nothing is kept for a later caller. The zero value is ready to use.
type Quick[K comparable, V any] struct {
	crowd Crowd

	mu      sync.Mutex
	waiting map[K]*quickRound[V]
}

type quickRound[V any] struct {
	once  sync.Once
	value V
	err   error
}

// Do returns the result of a fetch that started after it was called.
func (q *Quick[K, V]) Do(key K, fetch func(K) (V, error)) (V, error) {
	if !q.crowd.Arrive() {
		return fetch(key)
	}
	round := q.join(key)
	runtime.Gosched()
	round.once.Do(func() {
		q.mu.Lock()
		delete(q.waiting, key) // whoever arrives from now on needs a later fetch
		q.mu.Unlock()
		round.value, round.err = fetch(key)
	})
	return round.value, round.err
}

func (q *Quick[K, V]) join(key K) *quickRound[V] {
	q.mu.Lock()
	defer q.mu.Unlock()
	round := q.waiting[key]
	if round == nil {
		if q.waiting == nil {
			q.waiting = map[K]*quickRound[V]{}
		}
		round = new(quickRound[V])
		q.waiting[key] = round
	}
	return round
}
