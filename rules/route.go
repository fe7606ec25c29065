package rules

import (
	"cmp"
	"net/http"
	"slices"

	"github.com/postern-proxy/postern/internal/strictyaml"
)

// Route is one entry of a config's routes, or one part of a preset.
type Route struct {
	name            label
	line            strictyaml.Line
	host            hostPattern
	filters         []filter // a call must pass them all: the entry's own, and its preset's
	addresses       []network
	redirectTo      []hostPattern
	credential      *Credential
	writeCredential *Credential // nil leaves writes to credential
	userIDHeader    string
	limits          Limits
	quota           Quota
	tunnel          bool
	mcp             *MCP
	server          *Server // set if the gate stands before a local server, not a host
	confirm         []method
	postsRead       bool // its preset declares that a POST here is a read
	writes          bool // its preset opens it for write access alone, so even a GET here is no read
	readOnly        bool // its preset would allow more with access: write
}

// filter narrows a route. A nil list allows any.
type filter struct {
	methods []method
	paths   []pathPattern
}

type routeConfig struct {
	strictyaml.Line
	Name            label             `yaml:"name"`
	Host            hostPattern       `yaml:"host"`
	Preset          presetName        `yaml:"preset,filled"`
	Access          access            `yaml:"access"`
	Repos           []repository      `yaml:"repos,filled"`
	Methods         []method          `yaml:"methods,filled"`
	Paths           []pathPattern     `yaml:"paths,filled"`
	Credential      *credentialConfig `yaml:"credential,filled"`
	WriteCredential *credentialConfig `yaml:"write_credential,filled"`
	UserIDHeader    headerName        `yaml:"user_id_header,filled"`
	Limits          limitsConfig      `yaml:"limits"`
	RedirectTo      []hostPattern     `yaml:"redirect_to"`
	Addresses       []network         `yaml:"addresses"`
	Tunnel          bool              `yaml:"tunnel"`
	Confirm         []method          `yaml:"confirm,filled"`
	MCP             *mcpConfig        `yaml:"mcp,switch"`
}

// expand returns the one or more routes that an entry stands for.
func (c routeConfig) expand() ([]*Route, error) {
	if c.MCP != nil {
		if err := c.checkGated(); err != nil {
			return nil, err
		}
	}
	if err := c.checkConfirm(); err != nil {
		return nil, err
	}
	switch {
	case c.Tunnel && (c.Preset != "" || c.Methods != nil || c.Paths != nil || c.Credential != nil ||
		c.WriteCredential != nil || c.UserIDHeader != "" || c.Confirm != nil || c.RedirectTo != nil):
		return nil, c.Errorf("a tunnel is not read, so it takes host, name, limits and addresses and nothing else")
	case c.Preset != "":
		return c.expandPreset()
	case c.Access != "" || c.Repos != nil:
		return nil, c.Errorf("access and repos go with a preset; narrow this route with methods and paths")
	case !c.Host.host.IsValid():
		return nil, c.Errorf("a route needs a host or a preset")
	}
	route, err := c.compile()
	return []*Route{route}, err
}

func (c routeConfig) compile() (*Route, error) {
	r := &Route{
		name:         cmp.Or(c.Name, label(c.Host.String())),
		line:         c.Line,
		host:         c.Host,
		addresses:    c.Addresses,
		redirectTo:   c.RedirectTo,
		limits:       c.Limits.compile(),
		quota:        c.Limits.Quota,
		tunnel:       c.Tunnel,
		confirm:      c.Confirm,
		userIDHeader: http.CanonicalHeaderKey(string(c.UserIDHeader)),
	}
	if c.Methods != nil || c.Paths != nil {
		r.filters = []filter{{c.Methods, c.Paths}}
	}
	var err error
	if r.credential, err = c.Credential.compile(); err != nil {
		return nil, err
	}
	if r.writeCredential, err = c.WriteCredential.shapedLike(cmp.Or(c.Credential, &credentialConfig{})).compile(); err != nil {
		return nil, err
	}
	if slices.ContainsFunc(r.Credentials(), func(c *Credential) bool { return sameHeader(c.Header, r.userIDHeader) }) {
		return nil, c.Errorf("user_id_header %q is the credential's header", r.userIDHeader)
	}
	if c.MCP != nil {
		r.mcp, err = c.MCP.compile(c.Limits)
	}
	return r, err
}

// Name is the route's name in logs and metrics. Routes named after the same host or preset share it.
func (r *Route) Name() string { return string(r.name) }

// Line is the config line on which the route starts, or 0 if it came from a flag.
func (r *Route) Line() int { return int(r.line) }

// Host is the route's host or wildcard, with its port unless that is 443.
func (r *Route) Host() string { return r.host.String() }

// Credential returns nil if the route has none.
func (r *Route) Credential() *Credential { return r.credential }

// Credentials returns the route's credential and its write credential, as far as it has them.
func (r *Route) Credentials() []*Credential {
	return slices.DeleteFunc([]*Credential{r.credential, r.writeCredential}, func(c *Credential) bool { return c == nil })
}

// Limits bound each of the route's calls.
func (r *Route) Limits() Limits { return r.limits }

// MCP returns nil unless the tool gate stands in front of the route.
func (r *Route) MCP() *MCP { return r.mcp }

// Server returns nil unless the route leads to a local server.
func (r *Route) Server() *Server { return r.server }

// IsTunnel reports whether the route's bytes are relayed unread.
func (r *Route) IsTunnel() bool { return r.tunnel }

func (r *Route) restricts() bool {
	return r.filters != nil || r.writeCredential != nil || r.confirm != nil
}

func (r *Route) allowsMethod(m method) bool {
	// Where writes wait for a person, a WebSocket would carry them unseen unless the route names it.
	if m == webSocket && r.confirm != nil && !slices.ContainsFunc(r.filters, func(f filter) bool { return slices.Contains(f.methods, m) }) {
		return false
	}
	return !slices.ContainsFunc(r.filters, func(f filter) bool { return f.methods != nil && !slices.Contains(f.methods, m) })
}

func (r *Route) allowsPath(as reading, segments []string) bool {
	return !slices.ContainsFunc(r.filters, func(f filter) bool {
		return f.paths != nil && !slices.ContainsFunc(f.paths, func(p pathPattern) bool { return p.matches(as, segments) })
	})
}

func (r *Route) redirectsTo(t Target) bool {
	for pattern := range patternsFor(t.Host, t.Port) {
		if slices.Contains(r.redirectTo, pattern) {
			return true
		}
	}
	return false
}
