package batch

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// counting returns a Group whose fetches take a second and return their number.
func counting() *Group[string, int32] {
	var fetches atomic.Int32
	return New(3*time.Second, func(ctx context.Context, _ string) (int32, error) {
		n := fetches.Add(1)
		time.Sleep(time.Second)
		return n, ctx.Err()
	})
}

func expect(t *testing.T, g *Group[string, int32], key string, want int32) {
	t.Helper()
	if got, err := g.Do(t.Context(), key); got != want || err != nil {
		t.Errorf("got fetch %d and error %v, want fetch %d", got, err, want)
	}
}

func TestLateCallersShareTheNextFetchNotTheRunningOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := counting()
		var callers sync.WaitGroup
		callers.Go(func() { expect(t, g, "a", 1) })
		synctest.Wait()
		callers.Go(func() { expect(t, g, "b", 2) })
		for range 2 * crowd {
			callers.Go(func() { expect(t, g, "a", 3) })
		}
		callers.Wait()
		expect(t, g, "a", 4)
		synctest.Wait()
		if len(g.next) != 0 {
			t.Errorf("idle keys are kept: %v", g.next)
		}
	})
}

func TestOneCancelledCallerDoesNotFailTheOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := counting()
		var callers sync.WaitGroup
		callers.Go(func() { expect(t, g, "a", 1) })
		synctest.Wait()
		callers.Go(func() { expect(t, g, "a", 2) })
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(500*time.Millisecond, cancel)
		if _, err := g.Do(ctx, "a"); !errors.Is(err, context.Canceled) {
			t.Errorf("got %v", err)
		}
		callers.Wait()
	})
}

func TestTheTimeoutCountsFromEachCallersArrival(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := New(3*time.Second, func(ctx context.Context, _ string) (int, error) {
			<-ctx.Done()
			return 0, ErrTimeout
		})
		for range 3 {
			go func() {
				start := time.Now()
				if _, err := g.Do(t.Context(), "a"); !errors.Is(err, ErrTimeout) || time.Since(start) != 3*time.Second {
					t.Errorf("got %v after %v", err, time.Since(start))
				}
			}()
			time.Sleep(time.Second)
		}
		time.Sleep(time.Minute)
	})
}

func TestASlowFetchDoesNotUseUpTheNextCallersTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var running atomic.Int32
		g := New(3*time.Second, func(context.Context, string) (int32, error) {
			defer running.Add(-1)
			inFlight := running.Add(1)
			time.Sleep(2500 * time.Millisecond)
			return inFlight, nil
		})
		var callers sync.WaitGroup
		for range 500 {
			callers.Go(func() {
				if inFlight, err := g.Do(t.Context(), "a"); err != nil || inFlight > overlap {
					t.Errorf("got error %v with %d fetches in flight", err, inFlight)
				}
			})
			time.Sleep(10 * time.Millisecond)
		}
		callers.Wait()
	})
}
