package fleet

import (
	"context"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/internal/store"
	"github.com/postern-proxy/postern/rules"
)

var errEnded = &refusal.Error{Code: refusal.SandboxUnknown, What: "this sandbox was removed or has expired", Cause: "the sandbox was removed or has expired"}

// member is one registration. A connection keeps it as its identity, so a call takes no lock and never finds a successor.
type member struct {
	record
	caller rules.Caller
	timer  *time.Timer
	ended  atomic.Bool
	lost   *atomic.Bool
}

// Caller implements rules.Identity.
func (m *member) Caller(*rules.Policy) (rules.Caller, error) {
	switch {
	case m.ended.Load():
		return rules.Caller{}, errEnded
	case m.lost.Load():
		return rules.Caller{}, errUnavailable
	}
	return m.caller, nil
}

// mirror is this replica's copy of the records, and the store.Watcher that keeps it.
type mirror struct {
	lost    atomic.Bool
	lapsed  chan struct{} // holds a value when open calls need another look
	expired func(Sandbox)
	policy  func() *rules.Policy

	// gaveProofs is never unset: a sandbox that has ended may still be calling, and from any address.
	gaveProofs   atomic.Bool
	anyContested atomic.Bool

	mu        sync.RWMutex
	byName    map[string]*member
	bySource  map[netip.Addr]*member
	byToken   map[string]*member
	contested map[netip.Addr]bool // added, and listed by the config too
	heard     bool                // the store has answered, or failed to
	changed   chan struct{}       // closed and replaced at each change
}

func newMirror(policy func() *rules.Policy, expired func(Sandbox)) *mirror {
	m := &mirror{
		lapsed: make(chan struct{}, 1), expired: expired, policy: policy, changed: make(chan struct{}), contested: map[netip.Addr]bool{},
		byName: map[string]*member{}, bySource: map[netip.Addr]*member{}, byToken: map[string]*member{},
	}
	m.lost.Store(true)
	return m
}

// Reset keeps the members that are still there, whose connections go on.
func (m *mirror) Reset(all store.Entries) {
	// Decoding takes the time, and new connections wait for the lock.
	decoded := make(map[string]*member, len(all))
	for name, value := range all {
		decoded[name] = m.newMember(value)
	}
	m.update(func() {
		for name := range m.byName {
			m.set(name, decoded[name])
		}
		for name, next := range decoded {
			m.set(name, next)
		}
		m.heard = true
		m.lost.Store(false)
	})
}

func (m *mirror) Change(name string, value []byte) {
	next := m.newMember(value)
	m.update(func() { m.set(name, next) })
}

// Lost suspends every member, since any of them may have been removed.
func (m *mirror) Lost() {
	m.update(func() {
		m.heard = true
		m.lost.Store(true)
		m.lapse()
	})
}

func (m *mirror) update(change func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	change()
	close(m.changed)
	m.changed = make(chan struct{})
}

// newMember returns nil for what is not a live sandbox.
func (m *mirror) newMember(value []byte) *member {
	r, ok := decode(value)
	if !ok || r.Pending || !time.Now().Before(r.Expires) {
		return nil
	}
	return &member{record: r, caller: r.Caller(r.ID), lost: &m.lost}
}

func (m *mirror) set(name string, next *member) {
	if old := m.byName[name]; old != nil {
		if next != nil && next.ID == old.ID {
			return
		}
		m.end(old)
	}
	if next == nil || next.Name != name {
		return
	}
	m.byName[name] = next
	m.noteOverlap(next.Sandbox)
	switch next.Proof {
	case BySource:
		if old := m.bySource[next.Source]; old != nil {
			m.end(old) // it has expired by the store's clock
		}
		m.bySource[next.Source] = next
	case ByToken:
		m.byToken[next.TokenDigest] = next
	}
	next.timer = time.AfterFunc(time.Until(next.Expires), func() {
		m.drop(next.Sandbox)
		m.expired(next.Sandbox)
	})
}

func (m *mirror) end(old *member) {
	old.ended.Store(true)
	old.timer.Stop()
	delete(m.byName, old.Name)
	delete(m.bySource, old.Source)
	delete(m.byToken, old.TokenDigest)
	m.lapse()
}

// drop ends s, and not a later sandbox of its name.
func (m *mirror) drop(s Sandbox) {
	m.update(func() {
		if m.has(s) {
			m.set(s.Name, nil)
		}
	})
}

func (m *mirror) close() { m.Reset(nil); m.Lost() }

func (m *mirror) lapse() {
	select {
	case m.lapsed <- struct{}{}:
	default:
	}
}

// has needs the lock.
func (m *mirror) has(s Sandbox) bool {
	found := m.byName[s.Name]
	return found != nil && found.ID == s.ID
}

// await reports whether done, which runs under the lock, became true before ctx ended.
func (m *mirror) await(ctx context.Context, done func() bool) bool {
	for {
		m.mu.RLock()
		ok, changed := done(), m.changed
		m.mu.RUnlock()
		if ok {
			return true
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return false
		}
	}
}

func find[K comparable, V any](m *mirror, index map[K]V, key K) V {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return index[key]
}

func (m *mirror) list(after string) []Sandbox {
	all := []Sandbox{}
	m.mu.RLock()
	for name, found := range m.byName {
		if name > after {
			all = append(all, found.Sandbox)
		}
	}
	m.mu.RUnlock()
	slices.SortFunc(all, func(a, b Sandbox) int { return strings.Compare(a.Name, b.Name) })
	return all
}
