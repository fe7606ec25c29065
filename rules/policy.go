package rules

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/postern-proxy/postern/internal/strictyaml"
)

const maxConfigSize = 16 << 20

// Policy is a checked config. It never changes, and the zero Policy refuses everything.
type Policy struct {
	settings  Settings
	routes    []*Route
	byHost    map[hostPattern][]*Route
	byName    map[hostPattern][]*Route // for DNS: without ports, and with redirect_to
	plainHTTP map[Target]bool
	sandboxes sandboxes
}

type config struct {
	settingsConfig
	PlainHTTP []plainTarget   `yaml:"plain_http"`
	Routes    []routeConfig   `yaml:"routes"`
	Sandboxes []sandboxConfig `yaml:"sandboxes"`
}

// Load reads a config file.
func Load(path string) (*Policy, error) {
	absolute, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	file, err := os.Open(path) //nolint:gosec // the operator names the file
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	data, err := io.ReadAll(io.LimitReader(file, maxConfigSize+1))
	if err != nil {
		return nil, err
	}
	policy, err := Parse(data, filepath.Dir(absolute))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return policy, nil
}

// Parse reads a config whose relative paths start at dir.
func Parse(data []byte, dir string) (*Policy, error) {
	if len(data) > maxConfigSize {
		return nil, errors.New("the config is larger than 16 MiB")
	}
	var c config
	if err := strictyaml.Decode(data, dir, &c); err != nil {
		return nil, err
	}
	if c.Routes == nil {
		return nil, errors.New("the config has no routes; write routes: [] to refuse every call")
	}
	return c.compile()
}

func (c config) compile() (*Policy, error) {
	p := &Policy{byHost: map[hostPattern][]*Route{}, byName: map[hostPattern][]*Route{}, plainHTTP: map[Target]bool{}}
	var err error
	if p.settings, err = c.settingsConfig.compile(); err != nil {
		return nil, err
	}
	names, chosen := map[label]bool{}, map[label]bool{}
	for _, entry := range c.Routes {
		route, err := entry.compile()
		if err != nil {
			return nil, err
		}
		if chosen[route.name] || names[entry.Name] {
			return nil, entry.Errorf("two routes are named %q", route.name)
		}
		names[route.name], chosen[route.name] = true, entry.Name != ""
		p.add(route)
	}
	for _, target := range c.PlainHTTP {
		if err := p.allowPlain(Target(target)); err != nil {
			return nil, err
		}
	}
	if p.sandboxes, err = compileSandboxes(c.Sandboxes, names); err != nil {
		return nil, err
	}
	return p, nil
}

func (p *Policy) add(r *Route) {
	p.routes = append(p.routes, r)
	p.byHost[r.host] = append(p.byHost[r.host], r)
	for _, pattern := range append([]hostPattern{r.host}, r.redirectTo...) {
		p.byName[pattern.anyPort()] = append(p.byName[pattern.anyPort()], r)
	}
}

func (p *Policy) allowPlain(t Target) error {
	for _, r := range p.routesFor(t) {
		if r.credential != nil && !r.credential.overPlainHTTP {
			return r.line.Errorf("route %q would send its credential in clear, since plain_http lists %q; "+
				"remove that entry, or set over_plain_http: true in the credential", r.name, t)
		}
	}
	p.plainHTTP[t] = true
	return nil
}

// routesFor returns the routes of the most specific host that matches.
func (p *Policy) routesFor(t Target) []*Route {
	for pattern := range patternsFor(t.Host, t.Port) {
		if routes := p.byHost[pattern]; routes != nil {
			return routes
		}
	}
	return nil
}

// Settings returns what the config says about the process. Do not change its slices and maps.
func (p *Policy) Settings() Settings { return p.settings }

// Routes returns the routes in the config's order.
func (p *Policy) Routes() []*Route { return slices.Clone(p.routes) }

// UsesVault reports whether any credential comes from Vault.
func (p *Policy) UsesVault() bool {
	return slices.ContainsFunc(p.routes, func(r *Route) bool { return r.credential != nil && r.credential.File == "" })
}

// Warnings lists what the config allows but cannot have meant.
func (p *Policy) Warnings() []string {
	var warnings []string
	for _, r := range p.routes {
		if t := (Target{Host: r.host.host, Port: r.host.port}); t.Port == 80 && !r.host.wildcard && !p.plainHTTP[t] {
			warnings = append(warnings, r.line.Errorf("route %q is on port 80, but plain_http does not list %q", r.name, t).Error())
		}
	}
	return warnings
}
