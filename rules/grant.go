package rules

import (
	"net/http"
	"net/netip"
	"slices"
	"sync/atomic"

	"github.com/postern-proxy/postern/internal/refusal"
)

// Grant permits one call on one route, until it is ended. A nil or zero Grant permits nothing.
type Grant struct {
	call       Call
	route      *Route
	credential *Credential
	limits     *Limits // nil is the route's
	hops       int     // redirects that led here
	byPass     bool    // opened by a redirect, not by the route's own host
	ended      atomic.Bool
}

// Scope is one sandbox, route and target. Calls share a connection within a Scope and never across.
type Scope struct {
	party  party
	route  *Route
	target Target
}

// Check returns nil if g came from a Policy and its call is not over.
func (g *Grant) Check() error {
	if g == nil || g.route == nil || g.ended.Load() {
		return &Refusal{Code: refusal.RequestNotAllowed, What: "the call has no grant"}
	}
	return nil
}

// End expires the Grant.
func (g *Grant) End() { g.ended.Store(true) }

// Target is the one place that the call may go.
func (g *Grant) Target() Target { return g.call.target }

// URI is the path and query to send: the bytes that were checked.
func (g *Grant) URI() string { return g.call.uri }

// URL is the whole of what is called.
func (g *Grant) URL() string {
	return g.call.target.scheme() + "://" + g.call.target.Authority() + g.call.uri
}

// Route is the route that allowed the call.
func (g *Grant) Route() *Route { return g.route }

// Caller is the sandbox that made the call.
func (g *Grant) Caller() Caller { return g.call.caller }

// Limits bound the call.
func (g *Grant) Limits() Limits {
	if g.limits != nil {
		return *g.limits
	}
	return g.route.limits
}

// Credential returns nil if the call goes without one.
func (g *Grant) Credential() *Credential { return g.credential }

// Scope is the key under which the call's connection may be pooled.
func (g *Grant) Scope() Scope { return Scope{g.call.caller.party, g.route, g.call.target} }

// IsWebSocket reports whether the call asks for a WebSocket.
func (g *Grant) IsWebSocket() bool { return g.call.method == webSocket }

// Opens reports whether the route's addresses list addr.
func (g *Grant) Opens(addr netip.Addr) bool {
	return g.Check() == nil && slices.ContainsFunc(g.route.addresses, func(n network) bool { return n.Contains(addr.Unmap()) })
}

// AllowsTrailer reports whether a request trailer of this name could change nothing that was decided.
func (g *Grant) AllowsTrailer(name string) bool {
	return !isOverride(name) && !g.Displaces(name)
}

func (m method) isFetch() bool { return m == http.MethodGet || m == http.MethodHead }
