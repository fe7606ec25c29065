package store_test

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/postern-proxy/postern/internal/store"
	"github.com/postern-proxy/postern/internal/testenv"
)

const brief = 20 * time.Millisecond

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
	t.Run("redis", func(t *testing.T) {
		t.Parallel()
		test(t, open(t, testenv.StartRedis(t).URL), time.Sleep)
	})
}

func TestAnEntryBelongsToItsShelfUntilItExpires(t *testing.T) {
	eachStore(t, func(t *testing.T, s store.Store, pass func(time.Duration)) {
		ctx, mine := t.Context(), store.Shelf{Space: strict, Owner: "a"}
		check(t, s.Put(ctx, mine, store.Entries{"x": one}, time.Hour))
		for shelf, want := range map[store.Shelf]string{mine: "1", {Space: strict, Owner: "b"}: "", {Space: lenient, Owner: "a"}: ""} {
			if got, err := s.Get(ctx, shelf, "x"); string(got) != want || err != nil {
				t.Errorf("%v: got %q, %v", shelf, got, err)
			}
		}
		check(t, s.Put(ctx, mine, store.Entries{"x": one}, brief))
		pass(brief)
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

func TestARateAllowsItsBurstAndARefusedCallCostsNothing(t *testing.T) {
	eachStore(t, func(t *testing.T, s store.Store, pass func(time.Duration)) {
		allow := func(rates ...store.Rate) time.Duration {
			wait, err := s.Allow(t.Context(), rates...)
			check(t, err)
			return wait
		}
		narrow, wide := store.Rate{Key: "narrow", Calls: 2, Period: time.Hour}, store.Rate{Key: "wide", Calls: 3, Period: time.Hour}
		for i := range 5 {
			if wait := allow(wide, narrow); i < 2 && wait != 0 || i >= 2 && wait.Round(10*time.Minute) != 30*time.Minute {
				t.Errorf("call %d must wait %v", i, wait)
			}
		}
		if third, fourth := allow(wide), allow(wide); third != 0 || fourth == 0 {
			t.Errorf("the wide rate's third call must wait %v, and its fourth %v", third, fourth)
		}
		quick := store.Rate{Key: "quick", Calls: 1, Period: brief}
		allow(quick)
		if pass(brief); allow(quick) != 0 {
			t.Error("the allowance did not come back")
		}
	})
}

func TestSinceIsInThePastAndStaysThere(t *testing.T) {
	for _, s := range []store.Store{new(store.Memory), open(t, testenv.StartRedis(t).URL)} {
		_, err := s.Since(t.Context())
		check(t, err)
		awaitSinceBefore(t, s, time.Now().Add(brief))
	}
}

// awaitSinceBefore asks again after a slow round trip, which makes the answer late.
func awaitSinceBefore(t *testing.T, s store.Store, limit time.Time) {
	t.Helper()
	time.Sleep(time.Until(limit))
	eventually(t, func() bool { since, err := s.Since(t.Context()); return err == nil && since.Before(limit) })
}

// events is a Watcher that tells what it hears.
type events chan string

func (e events) Reset(all store.Entries) { e <- fmt.Sprintf("reset %s", all) }
func (e events) Change(id string, value []byte) {
	e <- fmt.Sprintf("%s=%s %t", id, value, value != nil)
}
func (e events) Lost() { e <- "lost" }

func (e events) want(t *testing.T, all ...string) {
	t.Helper()
	for _, want := range all {
		select {
		case got := <-e:
			if got != want {
				t.Fatalf("heard %q, want %q", got, want)
			}
		case <-time.After(patience):
			t.Fatalf("never heard %q", want)
		}
	}
}

func watch(t *testing.T, s store.Store, shelf store.Shelf) events {
	heard := make(events, 16)
	var watching sync.WaitGroup
	watching.Go(func() { s.Watch(t.Context(), shelf, heard) })
	t.Cleanup(watching.Wait)
	return heard
}

func TestAWatcherHearsEveryChangeToItsShelfAlone(t *testing.T) {
	eachStore(t, func(t *testing.T, s store.Store, _ func(time.Duration)) {
		ctx, shelf, other := t.Context(), store.Shelf{Space: lenient}, store.Shelf{Space: lenient, Owner: "b"}
		check(t, s.Put(ctx, shelf, store.Entries{"a": one}, time.Minute))
		heard := watch(t, s, shelf)
		heard.want(t, "reset map[a:1]")
		check(t, s.Put(ctx, other, store.Entries{"x": one}, time.Hour))
		check(t, s.Put(ctx, shelf, store.Entries{"2:é": []byte("\x00:")}, time.Hour))
		check(t, s.Put(ctx, shelf, store.Entries{"c": one}, time.Hour))
		_, err := s.Swap(ctx, shelf, "c", one, nil, 0)
		check(t, err)
		check(t, s.Clear(ctx, shelf))
		heard.want(t, "2:é=\x00: true", "a= false", "c=1 true", "c= false", "2:é= false")
		if len(list(t, s, shelf)) != 0 || len(list(t, s, other)) != 1 {
			t.Error("Clear must empty its shelf and no other")
		}
	})
}

func TestAWatcherThatFallsBehindStartsAgain(t *testing.T) {
	s, shelf := new(store.Memory), store.Shelf{Space: strict}
	heard := watch(t, s, shelf)
	heard.want(t, "reset map[]")
	for i := range 2000 {
		check(t, s.Put(t.Context(), shelf, store.Entries{"x": fmt.Append(nil, i)}, time.Hour))
	}
	event := <-heard
	for strings.HasPrefix(event, "x=") {
		event = <-heard
	}
	if event != "reset map[x:1999]" {
		t.Errorf("heard %q", event)
	}
}
