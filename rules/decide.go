package rules

import (
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"github.com/postern-proxy/postern/internal/refusal"
)

// Decide grants a call on the route that allows it, or refuses it.
func (p *Policy) Decide(call Call) (*Grant, error) {
	if err := p.checkPlain(call.target); err != nil {
		return nil, err
	}
	routes := p.routesFor(call.target)
	switch {
	case routes == nil && p.observed != nil && call.target.TLS && call.caller.sandbox != nil:
		return &Grant{call: call, route: p.observed}, nil
	case routes == nil:
		return nil, errNoRoute(call.target, "routes")
	case !slices.ContainsFunc(routes, call.caller.mayUse):
		return nil, errNoRoute(call.target, "sandboxes[].routes")
	case routes[0].tunnel:
		return nil, &Refusal{Code: refusal.RequestNotAllowed, What: "this host is reached by a tunnel, not by single calls", Key: "routes[].tunnel"}
	}
	route, err := choose(routes, call)
	if err != nil {
		return nil, err
	}
	grant := &Grant{call: call, route: route}
	if grant.credential, err = route.credentialFor(call.caller, route.isRead(call.method)); err != nil {
		return nil, err
	}
	if grant.credential != nil {
		if err := grant.credential.checkPlaceholders(call.header); err != nil {
			return nil, err
		}
		grant.call.uri = grant.credential.withoutQueryKeys(call.uri)
	}
	return grant, nil
}

func errNoRoute(t Target, key string) error {
	return &Refusal{Code: refusal.HostNotAllowed, What: "this sandbox has no route to " + t.Authority(), Key: key}
}

func (p *Policy) checkPlain(t Target) error {
	if t.TLS || p.plainHTTP[t] {
		return nil
	}
	return &Refusal{Code: refusal.PlainHTTPNotAllowed, What: "plain HTTP to " + t.String() + " is not allowed; use https", Key: "plain_http"}
}

// choose picks among one host's routes. If any of them restricts calls, all
// must be read with care, or a call could enter by one and be served as another.
func choose(routes []*Route, call Call) (*Route, error) {
	if !slices.ContainsFunc(routes, (*Route).restricts) {
		return routes[slices.IndexFunc(routes, call.caller.mayUse)], nil
	}
	if err := checkOverrides(call.header); err != nil {
		return nil, err
	}
	route, key := firstMatch(routes, call, asSent)
	if route == nil {
		if !call.method.isFetch() && slices.ContainsFunc(routes, func(r *Route) bool { return r.readOnly }) {
			key = "routes[].access"
		}
		return nil, &Refusal{Code: refusal.RequestNotAllowed, What: "no route allows " + string(call.method) + " on this path", Key: key}
	}
	if other, _ := firstMatch(routes, call, normalised); other != route {
		return nil, &Refusal{
			Code: refusal.RequestNotAllowed,
			What: "the path, once decoded and normalised, does not match the same route",
			Key:  "routes[].paths",
		}
	}
	return route, guardEndpoints(routes, route, call)
}

// firstMatch returns the first route that allows the call, or else the key that came closest.
func firstMatch(routes []*Route, call Call, as reading) (*Route, string) {
	segments, key := as.segments(call.path()), "routes[].paths"
	for _, r := range routes {
		if call.caller.mayUse(r) && r.allowsPath(as, segments) {
			if r.allowsMethod(call.method) {
				return r, ""
			}
			key = "routes[].methods"
		}
	}
	return nil, key
}

// DecideURL decides a call with no headers. The method may be WEBSOCKET.
func (p *Policy) DecideURL(source netip.Addr, verb, url string) (*Grant, error) {
	caller, err := p.Identify(source)
	if err != nil {
		return nil, err
	}
	return p.DecideURLAs(caller, verb, url)
}

// DecideURLAs is DecideURL for a caller that is already known.
func (p *Policy) DecideURLAs(caller Caller, verb, url string) (*Grant, error) {
	url, _, _ = strings.Cut(url, "#")
	_, authority, _, _ := splitURL(url)
	r := &http.Request{Method: verb, RequestURI: url, Host: authority, ProtoMajor: 1}
	if method(verb) == webSocket {
		r.Method, r.Header = http.MethodGet, http.Header{"Upgrade": {"websocket"}}
	}
	call, err := NewCall(caller, &Arrival{}, r)
	if err != nil {
		return nil, err
	}
	if routes := p.routesFor(call.target); len(routes) > 0 && routes[0].tunnel {
		return tunnelGrant(caller, routes[0], call.target)
	}
	return p.Decide(call)
}

// Resolves reports whether the sandbox's DNS answers for a host: whether the
// caller has a route to it, or one that may redirect to it.
func (p *Policy) Resolves(caller Caller, host Host) bool {
	if p.job != nil || p.observed != nil && caller.sandbox != nil && host.IsValid() {
		return true
	}
	for pattern := range patternsFor(host, 0) {
		if slices.ContainsFunc(p.byName[pattern], caller.mayUse) {
			return true
		}
	}
	return false
}
