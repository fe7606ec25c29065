package rules

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/internal/strictyaml"
)

type sandboxConfig struct {
	strictyaml.Line
	Name      label     `yaml:"name"`
	Workspace Workspace `yaml:"workspace"`
	From      []network `yaml:"from"`
	Routes    []label   `yaml:"routes,filled"`
	Approvers []label   `yaml:"approvers,filled"`
	JWT       *JWT      `yaml:"jwt,filled"`
	Limits    Quota     `yaml:"limits"`
}

// sandbox is the policy that one entry of sandboxes gives its callers.
type sandbox struct {
	name      label
	workspace Workspace
	approvers []string
	quota     Quota
	routes    map[label]bool // nil is every route
}

// Caller is one sandbox: one source address or one token, under the policy of its entry. The zero Caller may do nothing.
type Caller struct {
	sandbox *sandbox
	party   party
}

// party tells one sandbox from another: by its address, or by what its token proved.
type party struct {
	source  netip.Addr
	subject string
}

// Name is the name of the caller's entry in sandboxes, or "local".
func (c Caller) Name() string {
	if c.sandbox == nil {
		return ""
	}
	return string(c.sandbox.name)
}

// ID tells the caller from every other, on every replica. Handles and approvals belong to it.
func (c Caller) ID() string {
	if c.party.subject != "" {
		return c.Name() + "@" + c.party.subject
	}
	return c.Name() + "@" + c.party.source.String()
}

func (c Caller) mayUse(r *Route) bool {
	return c.sandbox != nil && (c.sandbox.routes == nil || c.sandbox.routes[r.name])
}

// sandboxes finds the narrowest range that holds an address, with one lookup for each length of prefix in use.
type sandboxes struct {
	listed  []*sandbox
	names   map[label]bool
	jwts    []*JWT
	byRange map[netip.Prefix]*sandbox
	lengths []int // longest first
}

var loopbackOnly = []sandboxConfig{{
	Name: "local",
	From: []network{{netip.MustParsePrefix("127.0.0.0/8")}, {netip.MustParsePrefix("::1/128")}},
}}

// LocalByDefault reports whether loopback clients are served just because the config lists no sandbox.
func (p *Policy) LocalByDefault() bool { return p.localByDefault && p.job == nil }

func compileSandboxes(configs []sandboxConfig, routeNames map[label]bool) (sandboxes, error) {
	all := sandboxes{byRange: map[netip.Prefix]*sandbox{}, names: map[label]bool{}}
	lengths := map[int]bool{}
	for _, c := range configs {
		s, err := c.compile(routeNames)
		if err != nil {
			return all, err
		}
		if all.names[c.Name] {
			return all, c.Errorf("two sandboxes are named %q", c.Name)
		}
		all.names[c.Name], all.listed = true, append(all.listed, s)
		if c.JWT != nil {
			c.JWT.sandbox, all.jwts = s, append(all.jwts, c.JWT)
		}
		for _, from := range c.From {
			if other := all.byRange[from.Prefix]; other != nil && other != s {
				return all, c.Errorf("from %q: sandbox %q has the same range", from, other.name)
			}
			all.byRange[from.Prefix], lengths[from.Bits()] = s, true
		}
	}
	all.lengths = slices.Sorted(maps.Keys(lengths))
	slices.Reverse(all.lengths)
	return all, nil
}

// routeUsers counts the sandboxes that list their routes, and those that list each.
type routeUsers struct {
	listing int
	byRoute map[label]int
}

func (all sandboxes) users() routeUsers {
	users := routeUsers{byRoute: map[label]int{}}
	for _, s := range all.listed {
		if s.routes != nil {
			users.listing++
		}
		for name := range s.routes {
			users.byRoute[name]++
		}
	}
	return users
}

func (u routeUsers) all(r *Route) bool { return u.byRoute[r.name] == u.listing }

func (c sandboxConfig) compile(routeNames map[label]bool) (*sandbox, error) {
	if c.Name == "" || (len(c.From) == 0) == (c.JWT == nil) {
		return nil, c.Errorf("a sandbox needs a name, and either from or jwt")
	}
	if c.JWT != nil {
		if err := c.JWT.check(); err != nil {
			return nil, c.Errorf("sandbox %q: %w", c.Name, err)
		}
	}
	routes, err := chooseRoutes(c.Routes, routeNames)
	if err != nil {
		return nil, c.Errorf("sandbox %q: %w", c.Name, err)
	}
	return &sandbox{name: c.Name, workspace: c.Workspace, approvers: texts(c.Approvers), quota: c.Limits, routes: routes}, nil
}

// chooseRoutes returns nil, which is every route, for a nil list.
func chooseRoutes(names []label, known map[label]bool) (map[label]bool, error) {
	if names == nil {
		return nil, nil
	}
	chosen := map[label]bool{}
	for _, name := range names {
		if !known[name] {
			return nil, fmt.Errorf("no route is named %q; %s", name, strictyaml.Suggest(string(name), texts(slices.Sorted(maps.Keys(known)))))
		}
		chosen[name] = true
	}
	return chosen, nil
}

// Identify says which sandbox a source address is.
func (p *Policy) Identify(source netip.Addr) (Caller, error) {
	if p.job != nil {
		return Caller{p.job, party{source: jobSource}}, nil
	}
	source = source.Unmap().WithZone("")
	for _, bits := range p.sandboxes.lengths {
		if prefix, err := source.Prefix(bits); err == nil {
			if s := p.sandboxes.byRange[prefix]; s != nil {
				return Caller{s, party{source: source}}, nil
			}
		}
	}
	return Caller{}, &Refusal{Code: refusal.SandboxUnknown, What: "this client's address belongs to no sandbox", Key: "sandboxes[].from"}
}

// CallerNamed stands for a caller of the named entry of sandboxes, or of the first entry if name is empty.
func (p *Policy) CallerNamed(name string) (Caller, error) {
	if name == "" && len(p.sandboxes.listed) == 0 { // as a sandbox that was added with every route
		return Caller{sandbox: &sandbox{name: "any"}}, nil
	}
	var names []string
	for _, s := range p.sandboxes.listed {
		if name == "" || string(s.name) == name {
			return Caller{sandbox: s}, nil
		}
		names = append(names, string(s.name))
	}
	return Caller{}, fmt.Errorf("no sandbox is named %q; %s", name, strictyaml.Suggest(name, names))
}
