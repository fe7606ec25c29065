package fleet

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/internal/store"
	"github.com/postern-proxy/postern/proxy"
	"github.com/postern-proxy/postern/rules"
)

var (
	address = netip.MustParseAddr("10.0.0.1")
	policy  = must(rules.Parse([]byte("routes: [{host: api.example.com}]"), "."))
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func want[T comparable](t *testing.T, what string, got, wanted T) {
	t.Helper()
	if got != wanted {
		t.Errorf("%s: got %v, want %v", what, got, wanted)
	}
}

func follow(t *testing.T, shared store.Store) (*Registry, *atomic.Int64) {
	var forgotten atomic.Int64
	r := New(Options{Store: shared, Policy: func() *rules.Policy { return policy }, Forget: func(context.Context, string) error { forgotten.Add(1); return nil }})
	var running sync.WaitGroup
	running.Go(func() { r.Run(t.Context(), func() {}) })
	t.Cleanup(running.Wait)
	r.Settle(t.Context())
	return r, &forgotten
}

func at(name string, source netip.Addr) Request {
	return Request{Registration: rules.Registration{Name: name}, Proof: BySource, Source: source}
}

func codeOf(identity rules.Identity) refusal.Code {
	_, err := identity.Caller(policy)
	return refusal.CodeOf(err)
}

func TestRacingReplicasGiveANameOrAnAddressToOne(t *testing.T) {
	for name, request := range map[string]func(i int) Request{
		"name":    func(i int) Request { return at("job", netip.AddrFrom4([4]byte{10, 0, 0, byte(i)})) },
		"address": func(i int) Request { return at(fmt.Sprint("job", i), address) },
	} {
		shared := new(store.Memory)
		var racing sync.WaitGroup
		var won atomic.Int64
		start := make(chan struct{})
		for i := range 16 {
			r, _ := follow(t, shared)
			racing.Go(func() {
				<-start
				if _, err := r.Add(t.Context(), request(i)); !errors.Is(err, ErrTaken) {
					won.Add(1)
				}
			})
		}
		close(start)
		racing.Wait()
		want(t, "winners of one "+name, won.Load(), 1)
		want(t, "records", len(must(shared.List(t.Context(), records))), 1)
	}
}

func TestAReplicaThatDiesHalfwayHoldsAnAddressOnlyBriefly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, _ := follow(t, new(store.Memory))
		half := must(at("half", address).sandbox(policy))
		want(t, "the name", r.takeName(t.Context(), "half", nil, record{Sandbox: half, Pending: true}.encode(), patience), nil)
		want(t, "the address", r.takeSource(t.Context(), half), nil)
		_, err := r.Add(t.Context(), at("job", address))
		want(t, "taken", errors.Is(err, ErrTaken), true)
		want(t, "who is there", codeOf(r.At(address)), refusal.SandboxUnknown)
		time.Sleep(patience)
		must(r.Add(t.Context(), at("job", address)))
	})
}

func TestAnIdentitySurvivesAGapButNotItsLifetime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		shared := new(store.Memory)
		r, forgotten := follow(t, shared)
		must(r.Add(t.Context(), at("job", address)))
		identity := r.At(address)
		r.local.Lost()
		want(t, "in the gap", codeOf(identity), refusal.StoreUnavailable)
		r.local.Reset(must(shared.List(t.Context(), records)))
		time.Sleep(defaultLifetime - time.Second)
		want(t, "after it", codeOf(identity), "")

		time.Sleep(2 * time.Second)
		must(r.Add(t.Context(), at("job", address)))
		want(t, "the expired one", codeOf(identity), refusal.SandboxUnknown)
		want(t, "its successor", codeOf(r.At(address)), "")
		want(t, "callers forgotten", forgotten.Load(), 1)
	})
}

func TestDNSAnswersASourceWhileItIsAdded(t *testing.T) {
	r, _ := follow(t, new(store.Memory))
	calls := proxy.New(proxy.Options{Policy: policy, Fleet: r, Observe: func(*proxy.Record) {}})
	must(r.Add(t.Context(), at("job", address)))
	want(t, "added", calls.Resolves(address, "api.example.com"), true)
	must(r.Remove(t.Context(), "job"))
	want(t, "removed", calls.Resolves(address, "api.example.com"), false)
}

func TestTenThousandSandboxesLeaveNothingBehind(t *testing.T) {
	const many = 10_000
	shared := new(store.Memory)
	r, _ := follow(t, shared)
	for i, source := 0, address; i < many; i, source = i+1, source.Next() {
		must(r.Add(t.Context(), at(fmt.Sprint("job", i), source)))
	}
	want(t, "sandboxes", r.Len(), many)
	for _, s := range must(r.List("")) {
		must(r.Remove(t.Context(), s.Name))
	}
	want(t, "sandboxes", r.Len(), 0)
	want(t, "claims", len(must(shared.List(t.Context(), claims))), 0)
	want(t, "who is there", codeOf(r.At(address)), refusal.SandboxUnknown)
}

func TestAReloadThatOverlapsAnAdditionDoesNotTakeItsAddress(t *testing.T) {
	r, _ := follow(t, new(store.Memory))
	wide := must(rules.Parse([]byte("{routes: [], sandboxes: [{name: wide, from: 10.0.0.0/8}]}"), "."))
	want(t, "the check", r.CheckSources(wide), nil)
	must(r.Add(t.Context(), at("job", address)))
	r.local.policy = func() *rules.Policy { return wide }
	r.Reloaded()
	must(r.Remove(t.Context(), "job"))
	nameAt := func(source netip.Addr) string {
		caller, _ := r.At(source).Caller(wide)
		return caller.Name()
	}
	want(t, "at its address", nameAt(address), "")
	want(t, "at the next", nameAt(address.Next()), "wide")
	r.Reloaded()
	want(t, "after another reload", nameAt(address), "wide")
}
