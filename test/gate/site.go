// Package gate runs the real postern binary between real MCP clients and the Go SDK's server.
//
//	site := gate.NewSite(t, dialect).Start(gate.Config{MCP: "recheck: 30s"})
//	agent := site.Agent()
//	agent.Read(agent.Handle("get_note"), `{"id":"1"}`).Want(`get_note {"id":"1"}`)
package gate

import (
	"cmp"
	"os/exec"
	"testing"

	"github.com/postern-proxy/postern/internal/testenv"
	"github.com/postern-proxy/postern/test/rig"
)

// The last revision with sessions, and the first without.
const (
	Stateful  = "2025-11-25"
	Stateless = "2026-07-28"
)

// Dialect is how a server speaks.
type Dialect struct {
	Revision string
	JSON     bool // or else event streams
}

// EachDialect makes t parallel, and runs test on a new Site for both revisions and both kinds of reply.
func EachDialect(t *testing.T, test func(t *testing.T, site *Site)) {
	t.Parallel()
	for _, revision := range []string{Stateful, Stateless} {
		for _, replies := range []string{"json", "events"} {
			t.Run(revision+"-"+replies, func(t *testing.T) {
				t.Parallel()
				test(t, NewSite(t, Dialect{revision, replies == "json"}))
			})
		}
	}
}

// Site is one server behind one proxy, on the route "notes", whose credential is rig.Secret.
type Site struct {
	Dialect
	Lab      *rig.Lab
	Server   *Server
	Origin   *rig.Origin
	Endpoint string
	Proxy    *rig.Proxy // once started

	t *testing.T
}

// Config is what a test adds to the Site's config.
type Config struct {
	MCP   string   // the inside of the route's `mcp: {}`
	Route []string // more settings of the route, a line each
	Hold  string   // approvals.hold, which is short unless this is set
	After string   // more routes, then more top-level keys
}

// NewSite starts the server. Tools that it offers before Start are pinned.
func NewSite(t *testing.T, d Dialect) *Site {
	s := &Site{Dialect: d, Lab: rig.New(t), Server: NewServer(d), t: t}
	s.Origin = s.Lab.Origin("notes.example.com", s.Server.ServeHTTP)
	s.Endpoint = s.Origin.URL + "/mcp"
	return s
}

// Start pins every tool as an operator would, and runs the proxy.
func (s *Site) Start(c Config) *Site {
	s.t.Helper()
	settings := append([]string{"name: notes", "paths: [/mcp]", s.Lab.Key(), "mcp: {" + c.MCP + "}"}, c.Route...)
	config := "routes:\n" + s.Origin.Route(settings...) + c.After + "\napprovals: {hold: " + cmp.Or(c.Hold, "1ms") + "}\n"
	s.Lab.Configure(config)
	pin := exec.CommandContext(s.t.Context(), testenv.Postern(s.t), "tools", "pin", "--yes")
	pin.Dir, pin.Env = s.Lab.Dir, []string{"HOME=" + s.Lab.Dir, "GORACE=atexit_sleep_ms=0"}
	if output, err := pin.CombinedOutput(); err != nil {
		s.t.Fatalf("%s: %v\n%s", pin, err, output)
	}
	s.Proxy = s.Lab.Start(config)
	return s
}

// WantCalls checks how many tool calls have reached the server.
func (s *Site) WantCalls(n int) {
	s.t.Helper()
	if calls := s.Server.Calls(); len(calls) != n {
		s.t.Fatalf("the server got %d calls, want %d: %.300v", len(calls), n, calls)
	}
}
