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

// stranger is the source under which those that are no sandbox are counted.
var stranger = netip.IPv6Unspecified()

// A connTable knows every open connection, to limit them and to cut them.
//
// A connection holds one descriptor, and a call in progress another, for its
// origin. Connections leave a part of the budget for calls, and a sandbox leaves a part for the others.
type connTable struct {
	budget int64
	held   atomic.Int64

	mu     sync.Mutex
	open   map[*conn]struct{}
	shares map[netip.Addr]*share
}

// A share is what one source holds.
type share struct {
	source netip.Addr
	conns  int64 // guarded by the table's mutex
	held   atomic.Int64
}

func newConnTable(budget int) *connTable {
	return &connTable{budget: int64(budget), open: map[*conn]struct{}{}, shares: map[netip.Addr]*share{}}
}

func (t *connTable) perSource() int64 { return t.budget * 2 / 3 }

func forConns(descriptors int64) int64 { return descriptors * 4 / 5 }

func (t *connTable) add(c *conn, source netip.Addr) *refusal.Error {
	t.mu.Lock()
	defer t.mu.Unlock()
	s := t.shares[source]
	if s == nil {
		s = &share{source: source}
	}
	switch {
	case s.conns >= min(maxPerSandbox, forConns(t.perSource())), source == stranger && s.conns >= min(maxStrangers, t.budget/10):
		return errSourceFull
	case int64(len(t.open)) >= forConns(t.budget):
		return errServerFull
	}
	if err := t.take(s); err != nil {
		return err
	}
	s.conns++
	t.open[c], t.shares[source], c.share = struct{}{}, s, s
	return nil
}

func (t *connTable) remove(c *conn) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if _, ok := t.open[c]; !ok {
		return
	}
	delete(t.open, c)
	t.give(c.share)
	if c.share.conns--; c.share.conns == 0 {
		delete(t.shares, c.share.source)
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
