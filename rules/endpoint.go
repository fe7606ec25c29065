package rules

import (
	"net/http"
	"slices"
	"strings"

	"github.com/postern-proxy/postern/internal/refusal"
)

// A gated route is one endpoint. The checks here keep every other route away from it.

func (c routeConfig) checkGated() error {
	if len(c.Paths) != 1 || strings.Contains(c.Paths[0].text, "*") || c.Host.wildcard {
		return c.Errorf("an mcp route is one endpoint: give it an exact host and one path with no *, such as paths: [/mcp]")
	}
	if c.Preset != "" || c.Tunnel || c.Methods != nil || c.Confirm != nil || c.RedirectTo != nil {
		return c.Errorf("an mcp route takes no preset, tunnel, methods, confirm or redirect_to")
	}
	return nil
}

func (r *Route) endpoint() pathPattern { return r.filters[0].paths[0] }

// endpointURI is where the gate's requests go.
func (r *Route) endpointURI() string {
	if r.mcp.query == "" {
		return r.endpoint().text
	}
	return r.endpoint().text + "?" + r.mcp.query
}

func (p *Policy) checkEndpoints() error {
	names := map[label]int{}
	for _, r := range slices.Concat(p.routes, p.servers) {
		names[r.name]++
	}
	for _, gated := range p.Gated() {
		if names[gated.name] > 1 {
			return gated.line.Errorf("%q needs a name of its own, which its tools are pinned under", gated.name)
		}
		for _, other := range p.byHost[gated.host] {
			if other.mcp == nil && other.allowsPath(normalised, gated.endpoint().segments[normalised]) {
				return other.line.Errorf("route %q would reach the MCP endpoint %s with no gate: give it paths that leave that out", other.name, gated.endpoint())
			}
		}
	}
	return nil
}

// guardEndpoints refuses a call by an ungated route that a server could take
// for its MCP endpoint, or that would get the sandbox a token of its own.
func guardEndpoints(routes []*Route, chosen *Route, call Call) error {
	if chosen.mcp != nil {
		return chosen.checkGatedCall(call)
	}
	for _, r := range routes {
		if r.mcp == nil {
			continue
		}
		path := foldPath(call.path())
		if strings.HasPrefix(path, foldPath(r.endpoint().text)) {
			return &Refusal{Code: refusal.RequestNotAllowed, What: "this path is too close to the host's MCP endpoint", Key: "routes[].paths"}
		}
		if r.credential != nil && (strings.Contains(path, "/.well-known/oauth-") || strings.Contains(path, "/.well-known/openid-")) {
			return &Refusal{Code: refusal.RequestNotAllowed, What: "Postern holds this server's credential, so there is no OAuth sign-in"}
		}
	}
	return nil
}

// foldPath is a path as the most forgiving router reads it, ending in one slash.
func foldPath(path string) string {
	return strings.TrimSuffix("/"+strings.ToLower(strings.Join(normalised.segments(path), "/")), "/") + "/"
}

func (r *Route) checkGatedCall(call Call) error {
	if call.method != http.MethodPost && call.method != http.MethodGet && call.method != http.MethodDelete {
		return &Refusal{Code: refusal.RequestNotAllowed, What: "an MCP endpoint takes POST, GET and DELETE"}
	}
	if _, query, _ := strings.Cut(call.uri, "?"); query != "" && query != r.mcp.query {
		return &Refusal{Code: refusal.RequestNotAllowed, What: "the MCP endpoint takes no query from a sandbox", Key: "routes[].mcp.query"}
	}
	return nil
}

// ForGate derives the Grant for one request that the tool gate sends while it serves g.
// The gate says whether that request is a read, which picks its credential.
func (g *Grant) ForGate(read bool, limits Limits) (*Grant, error) {
	if err := g.Check(); err != nil {
		return nil, err
	}
	if g.route.mcp == nil || g.route.server != nil {
		return nil, &Refusal{Code: refusal.RequestNotAllowed, What: "the route has no MCP endpoint"}
	}
	derived := &Grant{call: g.call, route: g.route, limits: &limits}
	derived.call.uri = g.route.endpointURI()
	var err error
	if derived.credential, err = g.route.credentialFor(g.call.caller, read); err != nil {
		return nil, err
	}
	return derived, nil
}

// Gated returns the routes and local servers that the tool gate stands in front of.
func (p *Policy) Gated() []*Route {
	return slices.DeleteFunc(slices.Concat(p.routes, p.servers), func(r *Route) bool { return r.mcp == nil })
}

// GateGrant grants an operator's command, or a local server's client, the use of a gated route as a caller.
func (p *Policy) GateGrant(caller Caller, r *Route) *Grant {
	grant := p.GrantFor(r)
	grant.call.caller = caller
	return grant
}
