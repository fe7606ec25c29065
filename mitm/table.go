package mitm

import (
	"maps"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/postern-proxy/postern/internal/refusal"
)

const (
	maxPerSandbox = 4096
	// maxStrangers is shared by all sources that are no sandbox. They are served just to be told so.
	maxStrangers = 64
)

var (
	errSourceFull = &refusal.Error{Code: refusal.RateLimited, What: "too many connections or calls at once", Cause: "the sandbox has too many connections or calls open"}
	errServerFull = &refusal.Error{Code: refusal.RateLimited, What: "too many connections or calls at once", Cause: "the open-file limit allows no more"}
)

// An owner is who a connection counts against: an address, or the caller that it proved to be.
type owner struct {
	source   netip.Addr
	caller   string
	unproven bool // it is no sandbox, unless it brings a proof
}

// stranger owns the connections that are no sandbox's, and cannot become one's.
var stranger = owner{unproven: true}

// A connTable knows every open connection, to limit them and to cut them.
//
// A connection holds one descriptor, and a call in progress another, for its
// origin. Connections leave a part of the budget for calls, and a sandbox leaves a part for the others.
type connTable struct {
	budget int64
	held   atomic.Int64

	mu       sync.Mutex
	open     map[*conn]struct{}
	shares   map[owner]*share
	unproven int64
}

// A share is what one owner holds.
type share struct {
	owner owner
	conns int64 // guarded by the table's mutex
	held  atomic.Int64
}

func newConnTable(budget int) *connTable {
	return &connTable{budget: int64(budget), open: map[*conn]struct{}{}, shares: map[owner]*share{}}
}

func (t *connTable) perSource() int64 { return t.budget * 2 / 3 }

func forConns(descriptors int64) int64 { return descriptors * 4 / 5 }

// maxUnproven bounds the connections that are no sandbox's yet. A burst of honest clients looks the same until they speak.
func (t *connTable) maxUnproven() int64 { return min(2*maxPerSandbox, t.budget/3) }

func (t *connTable) maxConns(who owner) int64 {
	switch {
	case who == stranger:
		return min(maxStrangers, t.budget/10)
	case who.unproven: // one address leaves room for the others' proofs
		return min(maxPerSandbox, t.maxUnproven()*3/4)
	default:
		return min(maxPerSandbox, forConns(t.perSource()))
	}
}

func (t *connTable) add(c *conn, who owner) *refusal.Error {
	t.mu.Lock()
	defer t.mu.Unlock()
	s := t.shareOf(who)
	switch {
	case s.conns >= t.maxConns(who), who.unproven && t.unproven >= t.maxUnproven():
		return errSourceFull
	case int64(len(t.open)) >= forConns(t.budget):
		return errServerFull
	}
	return t.join(c, s)
}

// move counts a connection that has no call in progress against another owner. Only its own goroutine may ask.
func (t *connTable) move(c *conn, who owner) *refusal.Error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if _, ok := t.open[c]; !ok {
		return nil // it was closed, as its next read or write will say
	}
	old, s := c.share, t.shareOf(who)
	if s.conns >= t.maxConns(who) {
		return errSourceFull
	}
	if err := t.join(c, s); err != nil {
		return err
	}
	t.leave(old)
	return nil
}

func (t *connTable) remove(c *conn) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if _, ok := t.open[c]; ok {
		delete(t.open, c)
		t.leave(c.share)
	}
}

func (t *connTable) shareOf(who owner) *share {
	if s := t.shares[who]; s != nil {
		return s
	}
	return &share{owner: who}
}

func (t *connTable) join(c *conn, s *share) *refusal.Error {
	if err := t.take(s); err != nil {
		return err
	}
	if s.conns++; s.owner.unproven {
		t.unproven++
	}
	t.open[c], t.shares[s.owner], c.share = struct{}{}, s, s
	return nil
}

func (t *connTable) leave(s *share) {
	t.give(s)
	if s.owner.unproven {
		t.unproven--
	}
	if s.conns--; s.conns == 0 {
		delete(t.shares, s.owner)
	}
}

// take reserves a descriptor, which give returns.
func (t *connTable) take(s *share) *refusal.Error {
	own, all := s.held.Add(1), t.held.Add(1)
	if own <= t.perSource() && all <= t.budget {
		return nil
	}
	t.give(s)
	if all > t.budget {
		return errServerFull
	}
	return errSourceFull
}

func (t *connTable) give(s *share) {
	s.held.Add(-1)
	t.held.Add(-1)
}

func (t *connTable) len() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.open)
}

func (t *connTable) resetAll() {
	t.mu.Lock()
	open := slices.Collect(maps.Keys(t.open))
	t.mu.Unlock()
	for _, c := range open {
		c.reset()
	}
}
