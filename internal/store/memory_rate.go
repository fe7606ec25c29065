package store

import (
	"context"
	"maps"
	"sync"
	"time"
)

// allowances holds, for each key, the time at which its whole allowance is back. A key past that time is as good as absent.
type allowances struct {
	mu    sync.Mutex
	whole map[string]time.Time
	swept time.Time
}

// Allow implements Store.
func (m *Memory) Allow(_ context.Context, rates ...Rate) (time.Duration, error) {
	r := &m.used
	r.mu.Lock()
	defer r.mu.Unlock()
	now := time.Now()
	if r.whole == nil {
		r.whole = map[string]time.Time{}
	}
	if now.Sub(r.swept) >= sweepEvery {
		r.swept = now
		maps.DeleteFunc(r.whole, func(_ string, whole time.Time) bool { return whole.Before(now) })
	}
	debt := func(rate Rate) time.Duration { return max(r.whole[rate.Key].Sub(now), 0) + rate.cost() }
	var wait time.Duration
	for _, rate := range rates {
		wait = max(wait, debt(rate)-rate.Period)
	}
	if wait == 0 {
		for _, rate := range rates {
			r.whole[rate.Key] = now.Add(debt(rate))
		}
	}
	return wait, nil
}
