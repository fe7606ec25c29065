package rules

import (
	"cmp"
	"slices"
	"time"

	"github.com/postern-proxy/postern/internal/strictyaml"
)

// Limits bound one call.
type Limits struct {
	// Timeout covers the whole call.
	Timeout time.Duration
	// Idle is the longest time in which no byte moves either way. Zero leaves that to Timeout.
	Idle time.Duration
	// Request and Response count body bytes, the response's after decoding.
	Request, Response int64
}

// Route is one entry of a config's routes.
type Route struct {
	name       label
	line       strictyaml.Line
	host       hostPattern
	methods    []method      // nil is any
	paths      []pathPattern // nil is any
	addresses  []network
	redirectTo []hostPattern
	credential *Credential
	limits     Limits
}

type routeConfig struct {
	strictyaml.Line
	Name       label             `yaml:"name"`
	Host       hostPattern       `yaml:"host"`
	Methods    []method          `yaml:"methods,filled"`
	Paths      []pathPattern     `yaml:"paths,filled"`
	Credential *credentialConfig `yaml:"credential,filled"`
	Limits     limitsConfig      `yaml:"limits"`
	RedirectTo []hostPattern     `yaml:"redirect_to"`
	Addresses  []network         `yaml:"addresses"`
}

type limitsConfig struct {
	Timeout  duration `yaml:"timeout"`
	Idle     duration `yaml:"idle"`
	Request  size     `yaml:"request"`
	Response size     `yaml:"response"`
}

func (c limitsConfig) compile() Limits {
	return Limits{
		Timeout:  cmp.Or(time.Duration(c.Timeout), 30*time.Second),
		Idle:     time.Duration(c.Idle),
		Request:  cmp.Or(int64(c.Request), 8<<20),
		Response: cmp.Or(int64(c.Response), 8<<20),
	}
}

func (c routeConfig) compile() (*Route, error) {
	if !c.Host.host.IsValid() {
		return nil, c.Errorf("a route needs a host")
	}
	r := &Route{
		name:       cmp.Or(c.Name, label(c.Host.String())),
		line:       c.Line,
		host:       c.Host,
		methods:    c.Methods,
		paths:      c.Paths,
		addresses:  c.Addresses,
		redirectTo: c.RedirectTo,
		limits:     c.Limits.compile(),
	}
	var err error
	if c.Credential != nil {
		r.credential, err = c.Credential.compile()
	}
	return r, err
}

// Name is the route's name in logs and metrics. Routes named after the same host share it.
func (r *Route) Name() string { return string(r.name) }

// Line is the config line on which the route starts.
func (r *Route) Line() int { return int(r.line) }

// Host is the route's host or wildcard, with its port unless that is 443.
func (r *Route) Host() string { return r.host.String() }

// Credential returns nil if the route has none.
func (r *Route) Credential() *Credential { return r.credential }

func (r *Route) restricts() bool { return r.methods != nil || r.paths != nil }

func (r *Route) allowsMethod(m method) bool { return r.methods == nil || slices.Contains(r.methods, m) }

func (r *Route) allowsPath(as reading, segments []string) bool {
	return r.paths == nil || slices.ContainsFunc(r.paths, func(p pathPattern) bool { return p.matches(as, segments) })
}

func (r *Route) redirectsTo(t Target) bool {
	for pattern := range patternsFor(t.Host, t.Port) {
		if slices.Contains(r.redirectTo, pattern) {
			return true
		}
	}
	return false
}
