package store

import (
	"context"
	"maps"
	"sync"
	"time"
)

// rates holds, for each key, the time at which its whole allowance is back. A key past that time is as good as absent.
type rates struct {
	mu    sync.Mutex
	whole map[string]time.Time
	swept time.Time
}

// Allow implements Store.
func (m *Memory) Allow(_ context.Context, key string, calls int, period time.Duration) (time.Duration, error) {
	r := &m.rates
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
	debt := max(r.whole[key].Sub(now), 0) + period/time.Duration(calls)
	if debt > period {
		return debt - period, nil
	}
	r.whole[key] = now.Add(debt)
	return 0, nil
}
