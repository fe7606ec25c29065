package gate

import (
	"io"
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/postern-proxy/postern/internal/audit"
	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/test/rig"
)

func TestAKillAtAnyStepNeverWritesTwice(t *testing.T) {
	for name, step := range map[string]struct {
		method, tool string
		writes       int // that have arrived by then
		halfAnswer   bool
	}{
		"listing again":       {method: "tools/list"},
		"reading the state":   {method: "tools/call", tool: "get_note"},
		"write received":      {method: "tools/call", tool: "create_note", writes: 1},
		"answer half sent":    {method: "tools/call", tool: "create_note", writes: 1, halfAnswer: true},
		"reading the outcome": {method: "tools/call", tool: "get_note", writes: 1},
	} {
		t.Run(name, func(t *testing.T) {
			o := newOffice(t, Stateless, Config{MCP: byName, Hold: untilAsked})
			first := start(t.Context(), o.Agent())
			o.waiting()
			reached := make(chan struct{})
			reach := sync.OnceFunc(func() { close(reached) })
			o.Server.Break(step.method, func(w http.ResponseWriter, r *http.Request, m Message) {
				if m.Params.Name != step.tool || len(o.writes()) != step.writes {
					o.Server.handler.ServeHTTP(w, r)
					return
				}
				if step.halfAnswer {
					w.Header().Set("Content-Type", "application/json")
					_, _ = io.WriteString(w, `{"jsonrpc":"2.0","id":`+string(m.ID)+`,"result":{"content":[`)
					_ = http.NewResponseController(w).Flush()
				}
				reach()
				<-r.Context().Done()
			})
			approved := o.approve()
			select {
			case <-reached:
			case <-time.After(rig.Patience):
				t.Fatal("the call never reached the step")
			}
			o.Proxy.Crash()
			<-first
			o.Server.Break(step.method, nil)
			o.Lab.Command("audit", "verify")

			retry := start(t.Context(), o.Agent())
			again := o.waiting()
			rig.Equal(t, "the retry has the old approval", again == approved, false)
			o.Lab.Command("approvals", "deny", again)
			rig.Equal(t, "the retry ran", <-retry, false)
			o.wantWrites(step.writes)

			sent, entries := 0, o.record()
			for _, entry := range entries {
				if entry.Event == audit.Sent {
					sent++
				}
			}
			rig.Equal(t, "writes on record", sent, step.writes)
			rig.Equal(t, "the last entry", entries[len(entries)-1].Code, refusal.ApprovalDenied)
		})
	}
}
