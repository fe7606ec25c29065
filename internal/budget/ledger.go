package budget

import "context"

// Small is how much a Lease holds without being counted, and the step in which it is counted beyond that.
// Most messages are smaller, and so take no lock.
const Small = 16 << 10

// Ledger lends memory for messages whose size shows only as they arrive.
type Ledger struct {
	Size Size
	// Reserve is further room for callers that hold little, which those that hold much cannot use up.
	Reserve Size
	// Overdrafts is how many callers may have one Lease that grows past the room.
	// Without that, half-read messages could fill it and wait for each other.
	Overdrafts int

	room      Room
	overdrawn map[string]bool // under room.mu
}

// Lease is what one piece of work holds. It is not safe for concurrent use.
type Lease struct {
	ledger        *Ledger
	caller        string
	size, counted int
	overdrawn     bool
}

// Lease returns an empty Lease. Release it when the work is over.
func (l *Ledger) Lease(caller string) *Lease { return &Lease{ledger: l, caller: caller} }

// Sibling returns an empty Lease for the same caller. Any goroutine may call it.
func (l *Lease) Sibling() *Lease { return l.ledger.Lease(l.caller) }

// Size is the number of bytes that were last granted.
func (l *Lease) Size() int { return l.size }

// Take makes the Lease size bytes, if there is room now. One that outgrows a caller's share takes all of that share.
func (l *Lease) Take(size int) bool {
	want := min(steps(size), l.ledger.Size.Each)
	if want > l.counted {
		l.ledger.room.mu.Lock()
		defer l.ledger.room.mu.Unlock()
		if !l.grow(want) {
			return false
		}
	} else {
		l.shrink(want)
	}
	l.size = size
	return true
}

// Await makes the Lease size bytes, once there is room or an overdraft, or else until ctx ends.
func (l *Lease) Await(ctx context.Context, size int) error {
	if want := steps(size); want <= l.counted {
		l.shrink(want)
	} else if !l.overdrawn {
		if err := l.ledger.room.await(ctx, func() bool { return l.grow(want) || l.overdraw() }); err != nil {
			return err
		}
	}
	l.size = size
	return nil
}

// Release empties the Lease, which can be used again.
func (l *Lease) Release() { l.Take(0) }

func steps(size int) int { return size / Small * Small }

func (l *Lease) grow(want int) bool {
	g, more := l.ledger, want-l.counted
	fits := g.room.take(g.Size, l.caller, more) ||
		g.room.take(Size{Each: g.Reserve.Each, Total: g.Size.Total + g.Reserve.Total}, l.caller, more)
	if fits {
		l.counted = want
	}
	return fits
}

func (l *Lease) overdraw() bool {
	g := l.ledger
	if g.overdrawn[l.caller] || len(g.overdrawn) >= g.Overdrafts {
		return false
	}
	if g.overdrawn == nil {
		g.overdrawn = map[string]bool{}
	}
	g.overdrawn[l.caller], l.overdrawn = true, true
	return true
}

func (l *Lease) shrink(want int) {
	if want == l.counted && !l.overdrawn {
		return
	}
	g := l.ledger
	g.room.mu.Lock()
	defer g.room.mu.Unlock()
	if l.overdrawn {
		delete(g.overdrawn, l.caller)
	}
	g.room.give(l.caller, l.counted-want)
	l.counted, l.overdrawn = want, false
}
