package rules

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/postern-proxy/postern/internal/strictyaml"
)

// Server is a local MCP server, which `postern stdio` runs in a jail. Do not change one.
type Server struct {
	// Command starts with an absolute path.
	Command []string
	// SHA256 pins the executable and any other files, by absolute path.
	SHA256 map[string]Digest
	Dir    string
	// Env holds NAME, to pass a variable on, or NAME=VALUE.
	Env []string

	sandbox *sandbox // what its own network calls may do
}

// Digest is a SHA-256.
type Digest [sha256.Size]byte

// UnmarshalText reads 64 hex digits.
func (d *Digest) UnmarshalText(text []byte) error {
	raw, err := hex.DecodeString(strings.TrimPrefix(string(text), "sha256:"))
	if err != nil || copy(d[:], raw) != len(raw) || len(raw) != len(d) {
		return errors.New("expected the 64 hex digits that sha256sum prints")
	}
	return nil
}

func (d Digest) String() string { return hex.EncodeToString(d[:]) }

type serverConfig struct {
	strictyaml.Line
	Name    label             `yaml:"name"`
	Command []string          `yaml:"command"`
	SHA256  map[string]Digest `yaml:"sha256"`
	Dir     string            `yaml:"dir,path"`
	Env     []string          `yaml:"env"`
	Routes  []label           `yaml:"routes"`
	Limits  limitsConfig      `yaml:"limits"`
	MCP     mcpConfig         `yaml:"mcp"`
}

func (c serverConfig) compile(routeNames map[label]bool) (*Route, error) {
	if err := c.check(); err != nil {
		return nil, c.Errorf("server %q: %w", c.Name, err)
	}
	// Unlike a sandbox, a server has no route unless it is given one.
	routes, err := chooseRoutes(append([]label{}, c.Routes...), routeNames)
	if err != nil {
		return nil, c.Errorf("server %q: %w", c.Name, err)
	}
	server := &Server{Command: c.Command, SHA256: c.SHA256, Dir: c.Dir, Env: c.Env, sandbox: &sandbox{name: c.Name, routes: routes}}
	r := &Route{name: c.Name, line: c.Line, limits: c.Limits.compile(), server: server}
	r.mcp, err = c.MCP.compile(c.Limits)
	return r, err
}

func (c serverConfig) check() error {
	if c.Name == "" || c.Dir == "" || len(c.Command) == 0 {
		return errors.New("a server needs name, command and dir")
	}
	if c.Limits.Quota != (Quota{}) {
		return errors.New("a local server has one client, so its limits take no rate or concurrency")
	}
	if !filepath.IsAbs(c.Command[0]) {
		return fmt.Errorf("command %q: give the program's absolute path, and its arguments as further items of a list", c.Command[0])
	}
	if _, pinned := c.SHA256[c.Command[0]]; !pinned {
		return fmt.Errorf("sha256 needs an entry for %q, as sha256sum prints it", c.Command[0])
	}
	for path := range c.SHA256 {
		if !filepath.IsAbs(path) {
			return fmt.Errorf("sha256 %q: give the absolute path", path)
		}
	}
	for _, entry := range c.Env {
		if name, _, _ := strings.Cut(entry, "="); !variableForm.MatchString(name) {
			return fmt.Errorf("env %q: expected NAME or NAME=VALUE", name)
		}
	}
	return nil
}

// ForServer returns the policy of a local server's own network calls: as for a
// Job, but with just the routes that the server lists.
func (p *Policy) ForServer(s *Server) *Policy {
	own := *p
	own.job, own.observed, own.settings.Listen = s.sandbox, nil, Listen{}
	own.settings.Store = Store{}
	return &own
}
