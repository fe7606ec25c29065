package rules

import (
	"reflect"
	"slices"

	"github.com/postern-proxy/postern/internal/refusal"
)

// NeedsRestart names the keys in which next differs from s, and that a running process cannot take up.
func (s Settings) NeedsRestart(next Settings) []string {
	var keys []string
	compare := func(key string, was, now any) {
		if !reflect.DeepEqual(was, now) {
			keys = append(keys, key)
		}
	}
	compare("listen", s.Listen, next.Listen)
	compare("state_dir", s.StateDir, next.StateDir)
	compare("ca", s.CA, next.CA)
	compare("upstream", s.Upstream, next.Upstream)
	compare("vault", s.Vault, next.Vault)
	compare("user_id_key", s.UserIDKey, next.UserIDKey)
	s.Approvals.Hold = next.Approvals.Hold // each call reads it from its Policy
	compare("approvals.webhook", s.Approvals, next.Approvals)
	compare("admin.control_keys", s.Admin.ControlKeys == nil, next.Admin.ControlKeys == nil) // they rotate, but the API stays on or off
	s.Admin.ControlKeys = next.Admin.ControlKeys
	compare("admin", s.Admin, next.Admin)
	compare("store", s.Store, next.Store)
	return keys
}

// Succeeding returns p with each route that has not changed replaced by previous's own, so that
// what is kept by route, such as pooled connections, carries over. Such a route keeps its old Line.
func (p *Policy) Succeeding(previous *Policy) *Policy {
	known := make(map[routeKey][]*Route, len(previous.routes))
	for _, r := range previous.routes {
		known[r.key()] = append(known[r.key()], r)
	}
	next := *p
	next.routes = make([]*Route, 0, len(p.routes))
	next.byHost, next.byName = make(map[hostPattern][]*Route, len(p.byHost)), make(map[hostPattern][]*Route, len(p.byName))
	for _, r := range p.routes {
		key := r.key()
		if alike := known[key]; len(alike) > 0 {
			if known[key] = alike[1:]; r.equal(*alike[0]) {
				r = alike[0]
			}
		}
		next.index(r)
	}
	if p.observed != nil && previous.observed != nil {
		next.observed = previous.observed
	}
	return &next
}

// routeKey pairs a route with the one that it most likely was. Routes that share a key are paired in order.
type routeKey struct {
	name label
	host hostPattern
	path string
}

func (r *Route) key() routeKey {
	key := routeKey{name: r.name, host: r.host}
	if r.filters != nil && r.filters[0].paths != nil {
		key.path = r.filters[0].paths[0].text
	}
	return key
}

func (r *Route) equal(other Route) bool {
	other.line = r.line
	return reflect.DeepEqual(r, &other)
}

// Size counts the routes and the listed sandboxes.
func (p *Policy) Size() int { return len(p.routes) + len(p.sandboxes.listed) }

// Covers reports whether the Scope's route is one of p's own.
func (p *Policy) Covers(s Scope) bool { return p.holds(s.route) }

func (p *Policy) holds(r *Route) bool {
	return r == p.observed || slices.Contains(p.byHost[r.host], r)
}

// Uphold says why a call in progress must end under p, now that its caller is the one given, or returns
// nil. It reads nothing that the call may be changing, and so not its headers. A call keeps the limits that it began with.
func (p *Policy) Uphold(g *Grant, caller Caller) error {
	now, err := p.decideAgain(g, caller)
	switch {
	case err != nil:
		return err
	case caller.party != g.call.caller.party || caller.Name() != g.call.caller.Name() || caller.Workspace() != g.call.caller.Workspace():
		return errChanged("its sandbox", "sandboxes")
	case now.route == g.route:
		return nil
	case now.route.name != g.route.name:
		return errChanged("its route", "routes")
	case now.NeedsApproval() && !g.NeedsApproval():
		return errChanged("its need for approval", "routes[].confirm")
	case g.credential != nil && (now.credential == nil || now.credential.Secret != g.credential.Secret):
		return errChanged("its credential", "routes[].credential")
	case !includes(now.route.addresses, g.route.addresses):
		return errChanged("the addresses that it may reach", "routes[].addresses")
	case !includes(now.route.redirectTo, g.route.redirectTo):
		return errChanged("where it may be redirected", "routes[].redirect_to")
	case !reflect.DeepEqual(now.route.mcp, g.route.mcp) || g.route.mcp != nil && !reflect.DeepEqual(now.route.writeCredential, g.route.writeCredential):
		return errChanged("its tool gate", "routes[].mcp")
	}
	return nil
}

func (p *Policy) decideAgain(g *Grant, caller Caller) (*Grant, error) {
	call := Call{caller: caller, target: g.call.target, method: g.call.method, uri: g.call.uri}
	switch {
	case g.route.tunnel:
		if routes := p.routesFor(call.target); len(routes) > 0 && routes[0].tunnel {
			return tunnelGrant(caller, routes[0], call.target)
		}
		return nil, errNoRoute(call.target, "routes")
	case g.byPass:
		for _, r := range p.byHost[g.route.host] {
			if r.name == g.route.name && caller.mayUse(r) && r.redirectsTo(call.target) {
				return &Grant{call: call, route: r, byPass: true}, p.checkPlain(call.target)
			}
		}
		return nil, errNoRoute(call.target, "routes[].redirect_to")
	}
	return p.Decide(call)
}

func errChanged(what, key string) error {
	return &Refusal{Code: refusal.PolicyChanged, What: "while the call was open, the config changed " + what, Key: key}
}

func includes[T comparable](all, some []T) bool {
	return !slices.ContainsFunc(some, func(item T) bool { return !slices.Contains(all, item) })
}
