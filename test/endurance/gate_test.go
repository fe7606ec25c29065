//go:build endurance && linux

package endurance

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/test/gate"
	"github.com/postern-proxy/postern/test/rig"
)

const callNote = `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"get_note","arguments":{"id":"1"}}}`

// gated is a site with one MCP server, whose tools go by their names.
type gated struct {
	*site
	notes *gate.Site
}

func startGated(t *testing.T) gated {
	notes := gate.NewSite(t, gate.Dialect{Revision: gate.Stateless, JSON: true})
	calm := notes.Lab.Origin("calm.example.com", nil)
	config := gate.Config{MCP: "expose: names, recheck: 1h", Route: []string{"limits: {timeout: 5m}"}, After: calm.Route()}
	return gated{watch(t, notes.Start(config).Proxy, calm), notes}
}

// post sends the start of a message of so many bytes, n times, and reads nothing.
func (g gated) post(c *crowd, n, size int, start string) {
	host := g.notes.Origin.Host
	request := head("POST", host, "/mcp") + fmt.Sprintf("Content-Type: application/json\r\nContent-Length: %d\r\n\r\n", size) + start
	c.each(n, func(i int) error {
		conn, err := c.secure(i, host, "")
		if err == nil {
			_, _ = io.WriteString(conn, request) // it fails for those that are refused
		}
		return err
	})
}

// wantRead has the bystander read a note.
func (g gated) wantRead(arguments string) {
	g.t.Helper()
	client := g.bystander(rig.HTTP1)
	agent := g.notes.Connect(client, nil)
	agent.Call("get_note", arguments).Want("get_note " + arguments)
	rig.Check(g.t, agent.Session.Close())
	client.HTTP.CloseIdleConnections()
}

func TestManyLargeToolCallsAtOnce(t *testing.T) {
	g := startGated(t)
	const size = 7 * mib
	crowd := g.crowd(4)
	g.post(crowd, 120, size, `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"`+strings.Repeat("a", size-100))
	rig.Equal(t, "some were refused", g.Metric("postern_refusals_total", string(refusal.RateLimited)) > 0, true)
	g.wantRead(`{"id":"1"}`)
	crowd.leave()
	g.wantBase(0)
}

func TestManyToolCallsOfManyValuesAtOnce(t *testing.T) {
	g := startGated(t)
	var held atomic.Int64
	g.notes.Server.Break("ping", func(_ http.ResponseWriter, r *http.Request, _ gate.Message) {
		held.Add(1)
		<-r.Context().Done()
	})
	ping := `{"jsonrpc":"2.0","id":1,"method":"ping","params":{"a":[` + strings.Repeat(`{"":0},`, 100_000) + `0]}}`
	crowd := g.crowd(2)
	g.post(crowd, 80, len(ping), ping)
	g.awaitStill("the calls to reach the server", &held)
	g.wantRead(`{"id":"1"}`)
	crowd.leave()
	g.wantBase(4)
}

func TestManyLargeToolResultsAtOnce(t *testing.T) {
	for name, c := range map[string]struct {
		kind, content string
		sandboxes     int
	}{
		"text":        {"application/json", `"` + strings.Repeat("a", 8*mib-1000) + `"`, 2},
		"events":      {"text/event-stream", `"` + strings.Repeat("a", 8*mib-1000) + `"`, 2},
		"many values": {"application/json", "[" + strings.Repeat(`{"":0},`, 150_000) + `"` + strings.Repeat("a", 6*mib) + `"]`, 1},
	} {
		t.Run(name, func(t *testing.T) {
			g := startGated(t)
			crowd := g.crowd(c.sandboxes)
			g.post(crowd, c.sandboxes, len(callNote), callNote) // or later calls would wait for room to list the tools
			rig.Eventually(t, "the first calls", func() bool { return g.Metric("postern_calls_total", "notes") == float64(c.sandboxes) })
			var asked atomic.Int64
			answer := `{"jsonrpc":"2.0","id":1,"result":{"content":[],"structuredContent":{"a":` + c.content + `}}}`
			if c.kind == "text/event-stream" {
				answer = "data: " + answer + "\n\n"
			}
			g.notes.Server.Break("tools/call", func(w http.ResponseWriter, _ *http.Request, _ gate.Message) {
				asked.Add(1)
				w.Header().Set("Content-Type", c.kind)
				_, _ = io.WriteString(w, answer)
			})
			const calls = 100
			g.post(crowd, calls, len(callNote), callNote)
			rig.Eventually(t, "the calls to reach the server", func() bool { return asked.Load() == calls })
			g.awaitStill("memory to stop growing", &g.peak)
			g.notes.Server.Break("tools/call", nil)
			g.wantRead(`{"id":"` + strings.Repeat("b", 2*mib) + `"}`)
			crowd.leave()
			g.wantBase(calls)
		})
	}
}
