package gate

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/test/rig"
)

const progress = `data: {"jsonrpc":"2.0","method":"notifications/progress","params":{"progressToken":1,"progress":1,"message":"%s"}}` + "\n\n"

// begin starts a tool's result in the site's dialect, and leaves it open inside its text.
func begin(site *Site, w http.ResponseWriter, m Message) {
	kind, prefix := "text/event-stream", "data: "
	if site.JSON {
		kind, prefix = "application/json", ""
	}
	w.Header().Set("Content-Type", kind)
	rig.Send(w, prefix+`{"jsonrpc":"2.0","id":`+string(m.ID)+`,"result":{"resultType":"complete","content":[{"type":"text","text":"`)
}

// flood writes 16 MiB, which is twice the default limit.
func flood(w io.Writer, piece string) {
	for range 16 << 20 / len(piece) {
		if _, err := io.WriteString(w, piece); err != nil {
			return
		}
	}
}

func TestAHangingToolGivesAClearError(t *testing.T) {
	EachDialect(t, func(_ *testing.T, site *Site) {
		agent := site.Start(Config{MCP: "overrides: {create_note: {class: read, limits: {timeout: 300ms}}}"}).Agent()
		for _, midway := range []bool{false, true} {
			site.Server.Break("tools/call", func(w http.ResponseWriter, r *http.Request, m Message) {
				if midway {
					begin(site, w, m)
				}
				<-r.Context().Done()
			})
			agent.Read(agent.Handle("create_note"), noteOne).WantRefusal(refusal.DeadlineExceeded)
		}
		site.Server.Break("tools/call", nil)
		agent.Read(agent.Handle("get_note"), noteOne).Want(gotNoteOne)
	})
}

func TestAFloodingOrBrokenToolGivesAClearError(t *testing.T) {
	EachDialect(t, func(_ *testing.T, site *Site) {
		agent := site.Start(Config{MCP: "overrides: {get_note: {limits: {response: 256KiB}}}"}).Agent()
		handle, filler := agent.Handle("get_note"), strings.Repeat("x", 16<<10)
		wantError := func(code refusal.Code, fault Fault) {
			site.Server.Break("tools/call", fault)
			agent.Read(handle, noteOne).WantRefusal(code)
		}
		wantError(refusal.ResponseTooLarge, func(w http.ResponseWriter, _ *http.Request, m Message) {
			begin(site, w, m)
			flood(w, filler)
		})
		wantError(refusal.ResponseTooLarge, func(w http.ResponseWriter, _ *http.Request, _ Message) {
			w.Header().Set("Content-Type", "text/event-stream")
			flood(w, fmt.Sprintf(progress, filler))
		})
		wantError(refusal.OriginBrokeOff, func(w http.ResponseWriter, _ *http.Request, m Message) { begin(site, w, m) })
		site.Server.Break("tools/call", nil)
		agent.Read(handle, noteOne).Want(gotNoteOne)
	})
}

func TestNoCallIsSentWhenTheToolsCannotBeListed(t *testing.T) {
	site, read := startReading(t, Config{})
	site.Server.Break("tools/list", func(w http.ResponseWriter, _ *http.Request, _ Message) { w.WriteHeader(http.StatusInternalServerError) })
	read(noteOne).WantRefusal(refusal.OriginBrokeOff)
	site.WantCalls(0)
	site.Server.Break("tools/list", nil)
	read(noteOne).Want(gotNoteOne)
}
