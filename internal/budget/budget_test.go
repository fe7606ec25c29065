package budget

import (
	"context"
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
