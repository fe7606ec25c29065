package batch_test

import (
	"sync"
	"sync/atomic"
	"testing"

	"github.com/postern-proxy/postern/internal/batch"
)

func TestAQuickFetchIsNeverOlderThanItsCallerNorAnothersKey(t *testing.T) {
	var quick batch.Quick[int, [2]int64]
	var version atomic.Int64
	fetch := func(key int) ([2]int64, error) { return [2]int64{int64(key), version.Load()}, nil }
	var callers sync.WaitGroup
	for caller := range 64 {
		callers.Go(func() {
			for range 500 {
				written := version.Add(1)
				if got, _ := quick.Do(caller%2, fetch); got[0] != int64(caller%2) || got[1] < written {
					t.Errorf("caller %d wrote version %d and read %v", caller, written, got)
				}
			}
		})
	}
	callers.Wait()
}
