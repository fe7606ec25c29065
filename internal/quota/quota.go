// Package quota holds each sandbox to its rates, which replicas share, and to its concurrency, which each replica counts alone.
package quota

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/internal/store"
	"github.com/postern-proxy/postern/rules"
)

// Nobody knows when a call in progress will end, so this is a guess.
const busyRetry = time.Second

// Keeper admits calls. It is safe for concurrent use.
type Keeper struct {
	store store.Store

	mu   sync.Mutex
	busy map[account]rules.Count // holds no zero, so a sandbox that has left leaves nothing
}

// New returns a Keeper that counts rates in shared.
func New(shared store.Store) *Keeper { return &Keeper{store: shared, busy: map[account]rules.Count{}} }

// account is one sandbox's calls on the routes of one name, or on all routes if that is empty.
type account struct{ caller, route string }

type limit struct {
	account
	rules.Quota
}

// Admit counts a call, or refuses it and counts nothing. Call done, once, when an admitted call is over.
func (k *Keeper) Admit(ctx context.Context, g *rules.Grant) (done func(), err error) {
	onRoute, overall := g.Route().Quota(), g.Caller().Quota()
	if onRoute == (rules.Quota{}) && overall == (rules.Quota{}) {
		return func() {}, nil
	}
	caller := g.Caller().ID()
	limits := []limit{{account{caller, g.Route().Name()}, onRoute}, {account{caller, ""}, overall}}
	if err := k.occupy(limits); err != nil {
		return nil, err
	}
	if err := k.spend(ctx, limits); err != nil {
		k.vacate(limits)
		return nil, err
	}
	return func() { k.vacate(limits) }, nil
}

func (k *Keeper) occupy(limits []limit) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, l := range limits {
		if l.Concurrency > 0 && k.busy[l.account] >= l.Concurrency {
			what := fmt.Sprintf("this sandbox's calls in progress %s are at their limit of %d", l.scope(), l.Concurrency)
			return &refusal.Error{Code: refusal.RateLimited, What: what, Key: l.key() + ".concurrency", RetryAfter: busyRetry}
		}
	}
	for _, l := range limits {
		if l.Concurrency > 0 {
			k.busy[l.account]++
		}
	}
	return nil
}

func (k *Keeper) vacate(limits []limit) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, l := range limits {
		if l.Concurrency == 0 {
			continue
		}
		if k.busy[l.account]--; k.busy[l.account] == 0 {
			delete(k.busy, l.account)
		}
	}
}

func (k *Keeper) spend(ctx context.Context, limits []limit) error {
	var rates []store.Rate
	var rated []limit
	for _, l := range limits {
		if l.Rate.Calls > 0 {
			// With the rate in the key, a rate that is changed starts afresh and inherits no debt.
			key := fmt.Sprintf("%q:%q:%s", l.caller, l.route, l.Rate)
			rates, rated = append(rates, store.Rate{Key: key, Calls: l.Rate.Calls, Period: l.Rate.Period}), append(rated, l)
		}
	}
	if rates == nil {
		return nil
	}
	wait, err := k.store.Allow(ctx, rates...)
	if err != nil || wait == 0 {
		return err
	}
	return errTooFast(rated, wait)
}

func errTooFast(rated []limit, wait time.Duration) error {
	allowed, key := rated[0].Rate.String()+" "+rated[0].scope(), rated[0].key()+".rate"
	for _, l := range rated[1:] {
		allowed, key = allowed+" and "+l.Rate.String()+" "+l.scope(), key+" or "+l.key()+".rate"
	}
	return &refusal.Error{Code: refusal.RateLimited, What: "this sandbox's calls are limited to " + allowed, Key: key, RetryAfter: wait}
}

func (a account) scope() string {
	if a.route == "" {
		return "over all routes"
	}
	return "on this route"
}

func (a account) key() string {
	if a.route == "" {
		return "sandboxes[].limits"
	}
	return "routes[].limits"
}
