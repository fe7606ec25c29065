package toolgate

import (
	"context"
	"reflect"
	"runtime"
	"sync"
	"weak"

	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/internal/tools"
	"github.com/postern-proxy/postern/rules"
)

// pins is one reading of the lock file, and what the gate has built from it.
type pins struct {
	lock    *tools.Lock
	servers sync.Map // a route's name to its *server
}

// pinsFor returns the pins that were read together with policy, so that no call sees half of a reload.
func (g *Gate) pinsFor(policy *rules.Policy) *pins {
	found, _ := g.reloaded.Load(weak.Make(policy))
	if p, ok := found.(*pins); ok {
		return p
	}
	return &g.first
}

// Reload has lock serve the calls that next will grant. Call it before next replaces previous.
// A server whose route or pins change loses its listening streams, which clients open again.
func (g *Gate) Reload(previous, next *rules.Policy, lock *tools.Lock) {
	old, fresh := g.pinsFor(previous), &pins{lock: lock}
	routes := map[*rules.Route]bool{}
	for _, route := range next.Gated() {
		routes[route] = true
	}
	for _, known := range old.servers.Range {
		s, _ := known.(*server)
		if name := s.route.Name(); routes[s.route] && reflect.DeepEqual(old.lock.Pins(name), lock.Pins(name)) {
			fresh.servers.Store(name, s)
		} else {
			s.retire()
		}
	}
	key := weak.Make(next)
	g.reloaded.Store(key, fresh)
	runtime.AddCleanup(next, func(key weak.Pointer[rules.Policy]) { g.reloaded.Delete(key) }, key)
}

// Drain ends every listening stream, now and from now on: one would never end by itself.
func (g *Gate) Drain() { g.drain() }

// listenContext is done once a listening stream must end, and its cause says why.
func (x *exchange) listenContext() (ctx context.Context, release func()) {
	ctx, cancel := context.WithCancelCause(x.r.Context())
	stopDrain := context.AfterFunc(x.gate.draining, func() {
		cancel(&refusal.Error{Code: refusal.ShuttingDown, What: "Postern is shutting down", Cause: "a listening stream does not drain"})
	})
	stopRetire := context.AfterFunc(x.retired, func() {
		cancel(&refusal.Error{Code: refusal.PolicyChanged, What: "the server's route or pins have changed", Cause: "the route or its pins changed"})
	})
	return ctx, func() {
		stopDrain()
		stopRetire()
		cancel(nil)
	}
}
