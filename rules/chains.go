package rules

import (
	"hash/maphash"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

// When one of these is reached, the oldest chain, or the sandbox that was redirected longest ago, is forgotten.
const (
	chainsPerSandbox    = 4096
	sandboxesRemembered = 16384
	chainsInAll         = 1 << 17
)

// chains remembers how many redirects led each sandbox to a URL.
type chains struct {
	// bySlot counts the chains by a cheap hash of sandbox and URL. A call whose
	// slot is empty follows no redirect, which it learns without the lock.
	seed   maphash.Seed
	bySlot [1 << 16]atomic.Int32

	mu        sync.Mutex
	bySandbox *simplelru.LRU[party, *sandboxChains]
	total     int
}

type sandboxChains = simplelru.LRU[urlDigest, chain]

type chain struct {
	hops    int
	expires time.Time
	slot    *atomic.Int32
}

func newChains() *chains {
	c := &chains{seed: maphash.MakeSeed()}
	// NewLRU fails for a size below one and for nothing else.
	c.bySandbox, _ = simplelru.NewLRU(sandboxesRemembered, func(_ party, known *sandboxChains) { known.Purge() })
	return c
}

func (c *chains) slot(who party, to place) *atomic.Int32 {
	type visit struct {
		party
		place
	}
	return &c.bySlot[maphash.Comparable(c.seed, visit{who, to})%uint64(len(c.bySlot))]
}

// take returns the hops that led to a place and forgets them, so that a later visit starts a chain of its own.
func (c *chains) take(who party, to place) int {
	if c.slot(who, to).Load() == 0 {
		return 0
	}
	key := to.digest()
	c.mu.Lock()
	defer c.mu.Unlock()
	known, ok := c.bySandbox.Peek(who)
	if !ok {
		return 0
	}
	led, _ := known.Peek(key)
	if known.Remove(key) && known.Len() == 0 {
		c.bySandbox.Remove(who)
	}
	if !time.Now().Before(led.expires) {
		return 0
	}
	return led.hops
}

func (c *chains) add(who party, to place, hops int) {
	key, led := to.digest(), chain{hops, time.Now().Add(redirectLifetime), c.slot(who, to)}
	c.mu.Lock()
	defer c.mu.Unlock()
	known, ok := c.bySandbox.Get(who)
	if !ok {
		known, _ = simplelru.NewLRU(chainsPerSandbox, c.uncount)
		c.bySandbox.Add(who, known)
	}
	if !known.Contains(key) {
		led.slot.Add(1)
		c.total++
	}
	known.Add(key, led)
	for c.total > chainsInAll {
		c.bySandbox.RemoveOldest()
	}
}

func (c *chains) uncount(_ urlDigest, led chain) {
	led.slot.Add(-1)
	c.total--
}
