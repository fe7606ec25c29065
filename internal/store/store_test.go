package store_test

import (
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/postern-proxy/postern/internal/store"
)

var (
	strict  = &store.Space{Name: "strict.v1", PerOwner: 2}
	lenient = &store.Space{Name: "lenient.v1", PerOwner: 2, Evicts: true}
	one     = []byte("1")
)

// eachStore runs a test on every Store. Its pass function lets a time to live run out.
func eachStore(t *testing.T, test func(t *testing.T, s store.Store, pass func(time.Duration))) {
	t.Run("memory", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) { test(t, new(store.Memory), time.Sleep) })
	})
}

func TestAnEntryBelongsToItsShelfUntilItExpires(t *testing.T) {
	eachStore(t, func(t *testing.T, s store.Store, pass func(time.Duration)) {
		ctx, mine := t.Context(), store.Shelf{Space: strict, Owner: "a"}
		if err := s.Put(ctx, mine, store.Entries{"x": one}, time.Second); err != nil {
			t.Fatal(err)
		}
		for shelf, want := range map[store.Shelf]string{mine: "1", {Space: strict, Owner: "b"}: "", {Space: lenient, Owner: "a"}: ""} {
			if got, err := s.Get(ctx, shelf, "x"); string(got) != want || err != nil {
				t.Errorf("%v: got %q, %v", shelf, got, err)
			}
		}
		pass(time.Second)
		got, _ := s.Get(ctx, mine, "x")
		if all, err := s.List(ctx, mine); got != nil || len(all) != 0 || err != nil {
			t.Errorf("after its time: %q, %v, %v", got, all, err)
		}
	})
}

func TestOneOfManyRacingSwapsWins(t *testing.T) {
	eachStore(t, func(t *testing.T, s store.Store, _ func(time.Duration)) {
		for _, step := range [][2][]byte{{nil, one}, {one, []byte("2")}, {[]byte("2"), nil}} {
			var wins atomic.Int32
			var racers sync.WaitGroup
			for range 50 {
				racers.Go(func() {
					if won, _ := s.Swap(t.Context(), store.Shelf{Space: strict}, "x", step[0], step[1], time.Minute); won {
						wins.Add(1)
					}
				})
			}
			if racers.Wait(); wins.Load() != 1 {
				t.Errorf("%q to %q was won %d times", step[0], step[1], wins.Load())
			}
		}
	})
}

func TestAFullShelfRefusesOrEvictsAsItsSpaceSays(t *testing.T) {
	eachStore(t, func(t *testing.T, s store.Store, _ func(time.Duration)) {
		for space, kept := range map[*store.Space]string{strict: "a", lenient: "c"} {
			shelf := store.Shelf{Space: space}
			for i, id := range []string{"a", "b", "b", "c"} {
				err := s.Put(t.Context(), shelf, store.Entries{id: one}, time.Duration(i+1)*time.Minute)
				if errors.Is(err, store.ErrFull) != (space == strict && id == "c") {
					t.Errorf("%s %s: %v", space.Name, id, err)
				}
			}
			if all, _ := s.List(t.Context(), shelf); len(all) != 2 || all[kept] == nil || all["b"] == nil {
				t.Errorf("%s holds %q", space.Name, all)
			}
		}
	})
}
