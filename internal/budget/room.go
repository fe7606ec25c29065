package budget

import (
	"context"
	"sync"
)

// Size is how many bytes a Room has for each caller, and for all together.
type Size struct{ Each, Total int }

// Room counts the bytes that are held, in all and by caller. The zero Room is empty.
type Room struct {
	mu    sync.Mutex
	total int
	each  map[string]int
	freed chan struct{} // nil unless someone waits
}

// Take holds n more bytes for a caller, if they fit within size.
func (r *Room) Take(size Size, caller string, n int) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.take(size, caller, n)
}

// Await is Take that waits until the bytes fit, or ctx ends.
func (r *Room) Await(ctx context.Context, size Size, caller string, n int) error {
	return r.await(ctx, func() bool { return r.take(size, caller, n) })
}

// await calls got under the lock, and again whenever bytes come back.
func (r *Room) await(ctx context.Context, got func() bool) error {
	for {
		r.mu.Lock()
		if got() {
			r.mu.Unlock()
			return nil
		}
		if r.freed == nil {
			r.freed = make(chan struct{})
		}
		freed := r.freed
		r.mu.Unlock()
		select {
		case <-freed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// Give returns bytes that the caller held.
func (r *Room) Give(caller string, n int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.give(caller, n)
}

func (r *Room) give(caller string, n int) {
	r.add(caller, -n)
	if r.freed != nil {
		close(r.freed)
		r.freed = nil
	}
}

func (r *Room) take(size Size, caller string, n int) bool {
	fits := r.total+n <= size.Total && r.each[caller]+n <= size.Each
	if fits {
		r.add(caller, n)
	}
	return fits
}

func (r *Room) add(caller string, n int) {
	if r.each == nil {
		r.each = map[string]int{}
	}
	r.total += n
	if r.each[caller] += n; r.each[caller] == 0 {
		delete(r.each, caller)
	}
}
