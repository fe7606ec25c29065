package rules

import (
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/postern-proxy/postern/internal/strictyaml"
)

const maxConfigSize = 16 << 20

// Observed names the route of the calls that `observe: true` lets through.
const Observed = "(observed)"

// Policy is a checked config. It never changes, and the zero Policy refuses everything.
type Policy struct {
	file           string
	version        string
	settings       Settings
	store          Store // as configured: a job has none in its settings, but must keep its files from the command
	routes         []*Route
	servers        []*Route
	routeNames     map[label]bool
	byHost         map[hostPattern][]*Route
	byName         map[hostPattern][]*Route // for DNS: without ports, and with redirect_to
	plainHTTP      map[Target]bool
	tunnels        tunnels
	observed       *Route // nil unless unlisted hosts are let through
	sandboxes      sandboxes
	localByDefault bool
	job            *sandbox // if set, the one sandbox that every source is
}

type config struct {
	settingsConfig
	Observe   bool            `yaml:"observe"`
	PlainHTTP []plainTarget   `yaml:"plain_http"`
	Routes    []routeConfig   `yaml:"routes"`
	Servers   []serverConfig  `yaml:"servers"`
	Sandboxes []sandboxConfig `yaml:"sandboxes"`

	version        string
	path, absolute string // of the file, if there is one
}

// Load reads a config file.
func Load(path string) (*Policy, error) {
	var c config
	if err := c.load(path); err != nil {
		return nil, err
	}
	return c.compile()
}

// Parse reads a config whose relative paths start at dir.
func Parse(data []byte, dir string) (*Policy, error) {
	var c config
	if err := c.decode(data, dir); err != nil {
		return nil, err
	}
	return c.compile()
}

func (c *config) load(path string) (err error) {
	c.path = path
	if c.absolute, err = filepath.Abs(path); err != nil {
		return err
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxConfigSize+1))
	if err != nil {
		return err
	}
	return c.located(c.decode(data, filepath.Dir(c.absolute)))
}

// located puts the file's name before an error.
func (c *config) located(err error) error {
	if err == nil || c.path == "" {
		return err
	}
	return fmt.Errorf("%s: %w", c.path, err)
}

func (c *config) decode(data []byte, dir string) error {
	if len(data) > maxConfigSize {
		return errors.New("the config is larger than 16 MiB")
	}
	document, err := strictyaml.Decode(data, dir, c)
	if err != nil {
		return err
	}
	c.version = hex.EncodeToString(document.DigestWithout("listen", "state_dir", "admin", "approvals", "store"))
	if c.Routes == nil && c.Servers == nil && !c.Observe {
		return errors.New("the config has no routes; write routes: [] to refuse every call")
	}
	return nil
}

func (c *config) compile() (*Policy, error) {
	p := &Policy{file: c.absolute, version: c.version, byHost: map[hostPattern][]*Route{}, byName: map[hostPattern][]*Route{}, plainHTTP: map[Target]bool{}}
	if err := p.fill(c); err != nil {
		return nil, c.located(err)
	}
	return p, nil
}

func (p *Policy) fill(c *config) (err error) {
	if p.settings, err = c.settingsConfig.compile(); err != nil {
		return err
	}
	p.store = p.settings.Store
	names, err := p.addRoutes(c.Routes)
	if err != nil {
		return err
	}
	for _, target := range c.PlainHTTP {
		if err := p.allowPlain(Target(target)); err != nil {
			return err
		}
	}
	for _, entry := range c.Servers {
		server, err := entry.compile(names)
		if err != nil {
			return err
		}
		p.servers = append(p.servers, server)
	}
	if err := p.checkEndpoints(); err != nil {
		return err
	}
	if c.Observe {
		p.observed = &Route{name: Observed, limits: limitsConfig{}.compile()}
	}
	// Where a platform adds the sandboxes, a client that it did not add is none, wherever it calls from.
	if p.localByDefault = len(c.Sandboxes) == 0 && p.settings.Admin.ControlKeys == nil; p.localByDefault {
		c.Sandboxes = loopbackOnly
	}
	p.routeNames = names
	p.sandboxes, err = compileSandboxes(c.Sandboxes, names)
	return err
}

// addRoutes returns the names in use. Routes can share a name by default, but not by choice.
func (p *Policy) addRoutes(entries []routeConfig) (map[label]bool, error) {
	names, chosen := map[label]bool{}, map[label]bool{}
	for _, entry := range entries {
		routes, err := entry.expand()
		if err != nil {
			return nil, err
		}
		name := routes[0].name
		if chosen[name] && entry.Line != 0 || names[entry.Name] {
			return nil, entry.Errorf("two routes are named %q", name)
		}
		names[name], chosen[name] = true, entry.Name != ""
		for _, r := range routes {
			if err := p.add(r); err != nil {
				return nil, err
			}
		}
	}
	return names, nil
}

func (p *Policy) index(r *Route) {
	p.routes = append(p.routes, r)
	p.byHost[r.host] = append(p.byHost[r.host], r)
	for _, pattern := range slices.Concat(r.redirectTo, []hostPattern{r.host}) {
		p.byName[pattern.anyPort()] = append(p.byName[pattern.anyPort()], r)
	}
}

func (p *Policy) add(r *Route) error {
	p.index(r)
	if r.tunnel || p.byHost[r.host][0].tunnel {
		return p.addTunnel(r)
	}
	return nil
}

func (p *Policy) allowPlain(t Target) error {
	for _, r := range p.routesFor(t) {
		if slices.ContainsFunc(r.Credentials(), func(c *Credential) bool { return !c.overPlainHTTP }) {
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
