// Package fleet keeps the sandboxes that are added while Postern runs, and checks the proofs that clients bring.
//
// The store decides who has a name or an address. Each replica follows it in a
// copy of its own, so that a call is identified with no round trip.
package fleet

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/postern-proxy/postern/internal/jwtcheck"
	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/internal/signed"
	"github.com/postern-proxy/postern/internal/store"
	"github.com/postern-proxy/postern/rules"
)

const (
	maxSandboxes = 1 << 17
	// patience bounds one change, and so how long a replica that dies during it holds a name.
	patience = 5 * time.Second
)

// Both are fragile: a snapshot must not bring back a sandbox that was removed.
var (
	records = store.Shelf{Space: &store.Space{Name: "sandbox.v1", PerOwner: maxSandboxes, Fragile: true}}
	claims  = store.Shelf{Space: &store.Space{Name: "sandbox-source.v1", PerOwner: maxSandboxes, Fragile: true}}
)

// The failures of a change, beside the store's own.
var (
	ErrInvalid  = errors.New("the registration is not valid")
	ErrTaken    = errors.New("another sandbox has it")
	ErrNotFound = errors.New("no sandbox of that name was added")
)

var errUnavailable = &refusal.Error{
	Code: refusal.StoreUnavailable, What: "the store that lists the sandboxes cannot be reached",
	Key: "store", Cause: "the list of sandboxes is out of date",
}

// Options are a Registry's parts. All are required.
type Options struct {
	Store store.Store
	// Policy returns the one in force.
	Policy func() *rules.Policy
	// Keys are the control keys.
	Keys signed.Keys
	// Forget drops what a caller held, such as handles and approvals.
	Forget func(ctx context.Context, caller string) error
}

// Registry refuses every sandbox of its own until Run has read the store.
type Registry struct {
	opts       Options
	local      *mirror
	jwts       *jwtcheck.Checker
	alarms     sync.Map   // the seconds at which a JWT that was accepted expires
	forgetting sync.Mutex // sandboxes that expire together must not take all of the store's connections
}

// New returns a Registry.
func New(opts Options) *Registry {
	r := &Registry{opts: opts, jwts: jwtcheck.New()}
	r.local = newMirror(opts.Policy, func(s Sandbox) {
		r.forgetting.Lock()
		defer r.forgetting.Unlock()
		r.forget(context.Background(), s)
	})
	return r
}

// Run follows the store until ctx ends. It calls recheck whenever an identity may have lapsed.
func (r *Registry) Run(ctx context.Context, recheck func()) {
	var watching sync.WaitGroup
	defer r.local.close()
	defer watching.Wait()
	watching.Go(func() { r.opts.Store.Watch(ctx, records, r.local) })
	for {
		select {
		case <-r.local.lapsed:
			recheck()
		case <-ctx.Done():
			return
		}
	}
}

// Settle waits until Run has read the store, or has found that it cannot.
func (r *Registry) Settle(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	r.local.await(ctx, func() bool { return r.local.heard })
}

// Add registers a sandbox, which works on this replica when Add returns.
func (r *Registry) Add(ctx context.Context, q Request) (Added, error) {
	sandbox, err := q.sandbox(r.opts.Policy())
	if err != nil {
		return Added{}, fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	// A client that leaves must not stop a change halfway.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), patience)
	defer cancel()
	added, stored := Added{Sandbox: sandbox}, record{Sandbox: sandbox}
	switch sandbox.Proof {
	case ByToken:
		added.Token = tokenPrefix + rand.Text() + rand.Text()
		stored.TokenDigest = digestOf(added.Token)
	case ByKey:
		if added.Key, err = r.opts.Keys.For(sandbox.ID).First(ctx); err != nil {
			return Added{}, err
		}
	}
	if r.local.lost.Load() {
		return Added{}, errUnavailable
	}
	if err := r.write(ctx, stored); err != nil {
		return Added{}, err
	}
	// Only the watch writes to the copy, so that no earlier change can overtake this one.
	if !r.local.await(ctx, func() bool { return r.local.has(sandbox) }) {
		return Added{}, errUnavailable
	}
	return added, nil
}

// write takes the name and then the source. The store changes one entry at a time, so the record counts only once it has both.
func (r *Registry) write(ctx context.Context, stored record) (err error) {
	var pending []byte
	if stored.Proof == BySource {
		pending = record{Sandbox: stored.Sandbox, Pending: true}.encode()
		if err := r.takeName(ctx, stored.Name, nil, pending, patience); err != nil {
			return err
		}
		if err := r.takeSource(ctx, stored.Sandbox); err != nil {
			_, _ = r.opts.Store.Swap(ctx, records, stored.Name, pending, nil, 0) // or else it expires
			return err
		}
	}
	return r.takeName(ctx, stored.Name, pending, stored.encode(), stored.remaining())
}

func (r *Registry) takeName(ctx context.Context, name string, old, value []byte, ttl time.Duration) error {
	taken, err := r.opts.Store.Swap(ctx, records, name, old, value, ttl)
	if err == nil && !taken {
		return fmt.Errorf("the name %s: %w", name, ErrTaken)
	}
	return err
}

// takeSource takes over a claim whose record is gone, so a change that was cut short blocks no address.
func (r *Registry) takeSource(ctx context.Context, s Sandbox) error {
	errTaken := fmt.Errorf("the address %s: %w", s.Source, ErrTaken)
	old, err := r.opts.Store.Get(ctx, claims, s.Source.String())
	if err != nil {
		return err
	}
	if name, id, claimed := strings.Cut(string(old), " "); claimed {
		value, err := r.opts.Store.Get(ctx, records, name)
		if holder, _ := decode(value); err != nil || holder.ID == id {
			return cmp.Or(err, errTaken)
		}
	}
	// The claim outlasts the record, however late that is written.
	if taken, err := r.opts.Store.Swap(ctx, claims, s.Source.String(), old, s.claim(), s.remaining()+2*patience); !taken {
		return cmp.Or(err, errTaken)
	}
	return nil
}

func (s Sandbox) claim() []byte { return []byte(s.Name + " " + s.ID) }

func (s Sandbox) remaining() time.Duration { return max(time.Until(s.Expires), time.Millisecond) }

// Remove ends a sandbox. This replica refuses it when Remove returns, and the others as soon as the store tells them.
func (r *Registry) Remove(ctx context.Context, name string) (Sandbox, error) {
	if !nameForm.MatchString(name) {
		return Sandbox{}, ErrNotFound
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), patience)
	defer cancel()
	value, err := r.opts.Store.Get(ctx, records, name)
	stored, ok := decode(value)
	if err != nil || !ok || stored.Pending {
		return Sandbox{}, cmp.Or(err, ErrNotFound)
	}
	if removed, err := r.opts.Store.Swap(ctx, records, name, value, nil, 0); !removed {
		return Sandbox{}, cmp.Or(err, ErrNotFound)
	}
	r.local.drop(stored.Sandbox)
	if stored.Proof == BySource {
		_, _ = r.opts.Store.Swap(ctx, claims, stored.Source.String(), stored.claim(), nil, 0) // or else it is taken over
	}
	r.forget(ctx, stored.Sandbox)
	return stored.Sandbox, nil
}

// forget may fail: what a sandbox held belongs to its id, which nobody has again, and expires.
func (r *Registry) forget(ctx context.Context, s Sandbox) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	_ = r.opts.Forget(ctx, s.Caller(s.ID).ID())
}

// List returns the sandboxes whose names sort after a name, in that order.
func (r *Registry) List(after string) ([]Sandbox, error) {
	if r.local.lost.Load() {
		return nil, errUnavailable
	}
	return r.local.list(after), nil
}

// Len counts the sandboxes.
func (r *Registry) Len() int {
	r.local.mu.RLock()
	defer r.local.mu.RUnlock()
	return len(r.local.byName)
}
