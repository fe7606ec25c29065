package budget

import (
	"context"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestPoolLendsNoMoreThanItsLimit(t *testing.T) {
	pool := Pool[int]{Limit: 1}
	first, second := pool.Get(), pool.Get()
	if pool.Put(second); first == nil || second != nil || pool.Get() != nil {
		t.Fatal("want one buffer, and then none")
	}
	if pool.Put(first); pool.Get() == nil {
		t.Error("a buffer that came back is not lent again")
	}
}

func newLedger() *Ledger {
	return &Ledger{Size: Size{Each: 4 * Small, Total: 8 * Small}, Reserve: Size{Each: Small, Total: 2 * Small}, Overdrafts: 2}
}

func TestAFullLedgerStillLendsToThoseWhoHoldLittle(t *testing.T) {
	g := newLedger()
	a := g.Lease("a")
	if !a.Take(100*Small) || g.Lease("a").Take(Small) || !g.Lease("b").Take(4*Small) {
		t.Fatal("want a share for each of a and b, and no more")
	}
	if g.Lease("c").Take(2*Small) || !g.Lease("c").Take(Small) || !g.Lease("d").Take(Small) || g.Lease("e").Take(Small) {
		t.Error("want the reserve to go to c and d in small parts")
	}
	if !g.Lease("a").Take(Small - 1) {
		t.Error("a small message was refused")
	}
	if a.Release(); !g.Lease("e").Take(2 * Small) {
		t.Error("released room is not lent again")
	}
}

func TestLeasesThatFillTheRoomFinishOneAtATime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newLedger()
		var work sync.WaitGroup
		var whole, most atomic.Int64
		for i := range 30 {
			work.Go(func() {
				lease := g.Lease(strconv.Itoa(i % 3))
				defer lease.Release()
				for size := range 10 {
					if err := lease.Await(t.Context(), size*Small); err != nil {
						t.Error(err)
					}
					time.Sleep(time.Second)
				}
				if whole.Add(1) > 2 {
					most.Store(whole.Load())
				}
				time.Sleep(time.Minute)
				whole.Add(-1)
			})
		}
		work.Wait()
		if most.Load() > 0 || g.room.total != 0 || len(g.overdrawn) != 0 {
			t.Errorf("%d were overdrawn at once, and %d bytes and %v remain", most.Load(), g.room.total, g.overdrawn)
		}
	})
}

func TestRoomBoundsEachCallerAndAll(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var room Room
		size := Size{Each: 2, Total: 3}
		if !room.Take(size, "a", 2) || room.Take(size, "a", 1) || room.Take(size, "b", 2) || !room.Take(size, "b", 1) {
			t.Fatal("want two bytes for a, and one for b")
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		time.AfterFunc(time.Second, func() { room.Give("a", 1) })
		if room.Await(ctx, size, "b", 1) != nil || room.Await(ctx, size, "c", 1) == nil {
			t.Error("want the byte that came back to go to one waiter")
		}
	})
}
