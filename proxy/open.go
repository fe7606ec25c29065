package proxy

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/rules"
)

// recheckPause lets a burst of removals share one pass over the open calls.
const recheckPause = 50 * time.Millisecond

// openCalls are the granted calls that have not ended, spread over many locks.
type openCalls struct {
	shards [64]openShard
	// changes counts the reasons to look again. A call that sees it move while it is being decided checks itself.
	changes atomic.Uint64
	pending atomic.Bool // a pass is due that has not begun
	passing sync.Mutex
	closed  atomic.Bool
}

type openShard struct {
	mu    sync.Mutex
	first *call
	_     [48]byte // a cache line each
}

// opening is a call's place among the open ones. It is part of the call, so listing one allocates nothing.
type opening struct {
	changes    uint64 // as it stood before the call was decided
	grant      *rules.Grant
	shard      *openShard
	prev, next *call
}

// SetPolicy puts a policy in force, and returns once the open calls that it does not uphold have been told to end.
// Pooled connections carry over only for the routes that [rules.Policy.Succeeding] kept.
func (p *Proxy) SetPolicy(policy *rules.Policy) {
	p.policy.Store(policy)
	p.open.changes.Add(1)
	p.recheckAll()
	p.pool.Retain(policy)
}

// Recheck has every open call identified and decided again, and cut if it may not go on. It does not wait for that.
func (p *Proxy) Recheck() {
	p.open.changes.Add(1)
	if p.open.pending.Swap(true) {
		return
	}
	go func() {
		p.open.passing.Lock()
		defer p.open.passing.Unlock()
		p.open.pending.Store(false)
		p.recheckAll()
		time.Sleep(recheckPause)
	}()
}

// CutAll ends every open call, and refuses every later one, as shutting_down.
func (p *Proxy) CutAll() {
	p.open.closed.Store(true)
	p.open.changes.Add(1)
	p.recheckAll()
}

func (p *Proxy) recheckAll() {
	for i := range p.open.shards {
		shard := &p.open.shards[i]
		shard.mu.Lock()
		for c := shard.first; c != nil; c = c.opening.next {
			if refused := c.recheck(); refused != nil {
				c.watch.cut(refused)
				c.opening.grant.End()
			}
		}
		shard.mu.Unlock()
	}
}

// recheck returns the reason why an open call may not go on, or nil. Any goroutine may call it.
func (c *call) recheck() *refusal.Error {
	if c.proxy.open.closed.Load() {
		return &refusal.Error{Code: refusal.ShuttingDown, What: "Postern is shutting down", Cause: "the time to drain ran out"}
	}
	policy := c.proxy.policy.Load()
	caller, err := c.from.Caller(policy)
	if err == nil {
		err = policy.Uphold(c.opening.grant, caller)
	}
	if err == nil {
		return nil
	}
	cut := refusal.Error{Code: refusal.PolicyChanged, What: "the call is no longer allowed"}
	if refused, ok := errors.AsType[*refusal.Error](err); ok {
		cut = *refused
	}
	cut.Cause = "its permission ended while it was open"
	return &cut
}

// register lists a granted call until it ends, and refuses it if a change has overtaken its decision.
func (c *call) register() error {
	c.watch.client = c.w
	if c.grant.Route().MCP() != nil || c.grant.NeedsApproval() { // these also wait outside forward
		ctx, cancel := context.WithCancelCause(c.r.Context())
		c.r, c.watch.abandon = c.r.WithContext(ctx), cancel
	}
	open := &c.proxy.open
	shard := &open.shards[rand.N(len(open.shards))]
	shard.mu.Lock()
	c.opening.grant, c.opening.shard, c.opening.next = c.grant, shard, shard.first
	if shard.first != nil {
		shard.first.opening.prev = c
	}
	shard.first = c
	shard.mu.Unlock()

	if open.changes.Load() != c.opening.changes || open.closed.Load() {
		if refused := c.recheck(); refused != nil {
			return refused
		}
	}
	return nil
}

// unregister undoes register, if the call got that far. Nothing cuts the call afterwards.
func (c *call) unregister() {
	o := &c.opening
	if o.shard == nil {
		return
	}
	o.shard.mu.Lock()
	defer o.shard.mu.Unlock()
	if o.prev == nil {
		o.shard.first = o.next
	} else {
		o.prev.opening.next = o.next
	}
	if o.next != nil {
		o.next.opening.prev = o.prev
	}
	o.prev, o.next = nil, nil
}
