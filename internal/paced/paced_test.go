package paced

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestACrowdCausesFewReadsAndEachOfThemSoonGetsAFreshOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var count atomic.Int64
		reads := New(func(context.Context) (time.Time, error) { count.Add(1); return time.Now(), nil })
		var crowd sync.WaitGroup
		for range 1000 {
			time.Sleep(time.Millisecond)
			crowd.Go(func() {
				asked := time.Now()
				if read, err := reads.Do(t.Context()); err != nil || read.Before(asked) || time.Since(asked) > 2*pause {
					t.Errorf("got a read at %v after %v: %v", read.Sub(asked), time.Since(asked), err)
				}
			})
		}
		crowd.Wait()
		time.Sleep(pause) // for the shared reads' worker to retire
		if count.Load() > 12 {
			t.Errorf("%d reads in a second", count.Load())
		}
	})
}
