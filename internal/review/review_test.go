package review_test

import (
	"encoding/json"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/postern-proxy/postern/internal/mcp"
	"github.com/postern-proxy/postern/internal/review"
	"github.com/postern-proxy/postern/internal/tools"
	"github.com/postern-proxy/postern/rules"
	"github.com/postern-proxy/postern/test/rig"
)

const (
	getNote  = `{"name":"get_note","description":"Reads a note.","inputSchema":{"type":"object"},"annotations":{"readOnlyHint":true}}`
	wipeNote = `{"name":"wipe_note","inputSchema":{"type":"object"}}`
)

// desk has two routes, a and b, to a server that lists whatever it is told to, even what no SDK would.
type desk struct {
	t      *testing.T
	policy *rules.Policy
	listed atomic.Pointer[[]string] // nil while the server is down
}

func newDesk(t *testing.T, settings, more string) *desk {
	d, lab := &desk{t: t}, rig.New(t)
	origin := lab.Origin("mcp.example.com", d.serve)
	lab.Configure("routes:\n" + origin.Route("name: a", "paths: [/a]", "mcp: {"+settings+"}") + origin.Route("name: b", "paths: [/b]", "mcp: {}") + more)
	var err error
	d.policy, err = rules.Load(filepath.Join(lab.Dir, "postern.yaml"))
	rig.Check(t, err)
	return d
}

func (d *desk) list(definitions ...string) { d.listed.Store(&definitions) }

func (d *desk) serve(w http.ResponseWriter, r *http.Request) {
	var request mcp.Message
	_ = json.NewDecoder(r.Body).Decode(&request)
	answer := `"error":{"code":-32601,"message":"no such method"}`
	switch listed := d.listed.Load(); {
	case listed == nil:
		w.WriteHeader(http.StatusServiceUnavailable)
		return
	case request.ID == nil:
		w.WriteHeader(http.StatusAccepted)
		return
	case request.Method == "initialize":
		answer = `"result":{"protocolVersion":"2025-11-25","capabilities":{"tools":{}},"instructions":"Be\u001b[8m brief."}`
	case request.Method == "tools/list":
		answer = `"result":{"tools":[` + strings.Join(*listed, ",") + `]}`
	}
	id, _ := json.Marshal(request.ID)
	w.Header().Set("Content-Type", "application/json")
	w.Write([]byte(`{"jsonrpc":"2.0","id":` + string(id) + `,` + answer + `}`))
}

// pin agrees to everything but the subject named by decline, and returns what was shown.
func (d *desk) pin(decline string, names ...string) (string, error) {
	scope, err := review.Choose(d.policy, "", names)
	rig.Check(d.t, err)
	var out strings.Builder
	err = scope.Pin(d.t.Context(), review.Operator{Out: &out, Agrees: func(string) bool {
		lines := slices.Collect(strings.Lines(out.String()))
		return decline == "" || !strings.Contains(lines[len(lines)-1], decline)
	}})
	return out.String(), err
}

func (d *desk) mustPin(decline string, names ...string) string {
	d.t.Helper()
	shown, err := d.pin(decline, names...)
	if err != nil {
		d.t.Fatalf("%v\n%s", err, shown)
	}
	return shown
}

func (d *desk) diff(names ...string) review.Report {
	scope, err := review.Choose(d.policy, "", names)
	rig.Check(d.t, err)
	report, err := scope.Diff(d.t.Context())
	rig.Check(d.t, err)
	return report
}

func (d *desk) wantPinned(server string, names ...string) {
	d.t.Helper()
	lock, err := tools.ReadLock(d.policy.LockFile())
	rig.Check(d.t, err)
	pins := lock.Pins(server).Tools
	if len(pins) != len(names) || slices.ContainsFunc(names, func(name string) bool { return pins[name] == nil }) {
		d.t.Errorf("%s pins %v, want %v", server, pins, names)
	}
}

func wantShown(t *testing.T, shown string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(shown, part) || strings.ContainsAny(shown, "\x1b\u202e") {
			t.Errorf("want %q and nothing hidden in:\n%s", part, shown)
		}
	}
}

func TestOnlyWhatIsAcceptedIsPinned(t *testing.T) {
	d := newDesk(t, "", "")
	d.list(getNote, wipeNote)
	wantShown(t, d.mustPin("wipe_note", "a"), `"get_note": new, class read`, `"wipe_note": new, class destructive`, `+ Be\u001b[8m brief.`)
	d.wantPinned("a", "get_note")
	d.wantPinned("b")
	rig.Equal(t, "the same, with a tool declined", d.diff("a").Same, false)
	d.mustPin("")
	rig.Equal(t, "the same, with all pinned", d.diff().Same, true)
}

func TestAChangeIsShownAndKeepsTheOldPinUntilAccepted(t *testing.T) {
	d := newDesk(t, "", "")
	d.list(getNote, wipeNote)
	d.mustPin("")
	d.list(strings.Replace(getNote, "Reads", `\u202eMails`, 1))
	d.mustPin("_note")
	wantShown(t, d.diff("a").String(), `-   "description": "Reads a note."`, `+   "description": "\u202eMails a note."`, `"wipe_note": gone`)
	d.mustPin("", "a")
	d.wantPinned("a", "get_note")
	d.wantPinned("b", "get_note", "wipe_note")
}

func TestAServerThatIsDownKeepsItsPins(t *testing.T) {
	d := newDesk(t, "", "")
	d.list(getNote)
	d.mustPin("")
	d.listed.Store(nil)
	shown, err := d.pin("")
	wantShown(t, shown, "a: could not list", "b: could not list")
	rig.Equal(t, "a success", err == nil || d.diff().Same, false)
	d.wantPinned("a", "get_note")
}

func TestToolsThatCannotBeCheckedAreNotPinned(t *testing.T) {
	d := newDesk(t, `tools: ["*_note"], overrides: {get_nose: {class: read}, get_note: {parameters: {id: nid}}}`, "")
	d.list(getNote, wipeNote, wipeNote, `{"name":"odd_note","inputSchema":{"type":7}}`, `{"name":"other","inputSchema":{}}`)
	shown, err := d.pin("", "a")
	wantShown(t, shown, "2 tools with this name", `"odd_note": unpinnable`, `"get_nose" names no tool`, `renames "nid"`)
	rig.Equal(t, "a success", err == nil, false)
	d.wantPinned("a", "get_note")
}

func TestALocalServerIsNotRunUnasked(t *testing.T) {
	d := newDesk(t, "", `servers: [{name: local, command: [/absent, "a\e b"], dir: ., sha256: {/absent: `+strings.Repeat("a", 64)+`}}]`+"\n")
	shown := d.mustPin("sha256", "local") // an attempt to run it would be an error
	wantShown(t, shown+d.diff("local").String(), `["/absent" "a\x1b b"]`, "it was not run")
	_, err := os.Stat(d.policy.LockFile())
	rig.Equal(t, "no lock", os.IsNotExist(err), true)
}
