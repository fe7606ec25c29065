//go:build linux

package page

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/internal/testenv"
	"github.com/postern-proxy/postern/test/rig"
)

const (
	// The namespace has a /run of its own, which keeps this machine's paths out of the pictures.
	notes   = "/run/notes"
	plan    = notes + "/release.md"
	oldPlan = "# Release 2.4\n\nShip on Thursday.\n- [ ] Tag the build\n"
	newPlan = "# Release 2.4\n\nShip on Monday, after the load test.\n- [ ] Tag the build\n- [ ] Tell support\n"
)

func TestPersonSeesTheDiffAndTheFileChangesOnce(t *testing.T) {
	const name = "@modelcontextprotocol/server-filesystem"
	node, script := testenv.Program(t, "node"), filepath.Join(testenv.NodeModules(t, name), name, "dist", "index.js")
	s := newSite(t)
	if s == nil {
		return
	}
	rig.Check(t, os.Mkdir(notes, 0o700))
	rig.Check(t, os.WriteFile(plan, []byte(oldPlan), 0o600))
	s.Write("postern.yaml", fmt.Sprintf(`upstream: {dns: [%q]}
approvals: {hold: 1ms}
servers:
- name: files
  dir: %s
  command: [%[3]q, %[4]q, %[2]s]
  sha256: {%[3]q: "%[5]x", %[4]q: "%[6]x"}
  mcp: {expose: names, overrides: {write_file: {state_from: read_text_file}}}
`, s.DNS.Address, notes, node, script, sha256.Sum256([]byte(read(t, node))), sha256.Sum256([]byte(read(t, script)))))
	s.run("tools", "pin", "--yes")
	session, err := mcp.NewClient(&mcp.Implementation{Name: "test", Version: "1"}, nil).
		Connect(t.Context(), &mcp.CommandTransport{Command: s.command("stdio", "files")}, nil)
	rig.Check(t, err)
	defer session.Close()
	ran := func(tool string, arguments map[string]any) bool {
		result, err := session.CallTool(t.Context(), &mcp.CallToolParams{Name: tool, Arguments: arguments})
		rig.Check(t, err)
		return !result.IsError
	}
	write := func() bool { return ran("write_file", map[string]any{"path": plan, "content": newPlan}) }

	b := newBrowser(t)
	b.signIn(s.link())
	b.sees("#empty", "Nothing is waiting")
	b.look("empty")
	rig.Equal(t, "a read ran", ran("read_text_file", map[string]any{"path": plan}), true)
	rig.Equal(t, "the write ran unapproved", write(), false)
	rig.Equal(t, "the move ran unapproved", ran("move_file", map[string]any{"source": plan, "destination": notes + "/old.md"}), false)
	b.sees(".row", "move_file")
	b.look("list")
	b.press("li:first-child .row")
	b.sees(".removed", "Ship on Thursday.")
	b.sees(".added", "Ship on Monday")
	b.sees(".approve[aria-disabled=false]", "Approve")
	b.look("pending")
	b.press(".approve")
	b.sees(".note", "Approved")
	b.look("approved")
	rig.Equal(t, "the file before the retry", read(t, plan), oldPlan)
	rig.Equal(t, "the approved write ran", write(), true)
	rig.Equal(t, "the file", read(t, plan), newPlan)

	b.do(chromedp.KeyEvent("\x1b"))
	b.press("li:last-child .row")
	b.sees("h2", "move_file")
	b.press(".deny")
	b.sees(".note", "Denied")
	b.press("#tab-history")
	b.sees(".row", "write_file")
	b.press("li:last-child .row")
	b.sees("h3", "What changed")
	b.sees(".added", "Tell support")
	b.look("history")

	rig.Check(t, os.WriteFile(plan, []byte(oldPlan), 0o600))
	rig.Equal(t, "the write ran again", write(), false)
	rig.Equal(t, "the file after another retry", read(t, plan), oldPlan)
	b.press("#tab-recent")
	b.sees("#records", "read_text_file")
	b.sees("#records", "approval_required")
	b.look("recent")
	b.press("#signout")
	b.sees("#get-link", "postern approvals open")
}

func TestHostileArgumentsStayTextAndLiveUpdatesMoveNothing(t *testing.T) {
	s := newSite(t)
	if s == nil {
		return
	}
	api := s.Origin("api.example.com", nil)
	client := s.Start("approvals: {hold: 1ms}\nroutes:\n" + api.Route("confirm: [POST]")).Client(rig.HTTP1)
	post := func(body string) {
		client.Call(http.MethodPost, api.URL+"/notes", strings.NewReader(body)).WantRefusal(refusal.ApprovalRequired)
	}
	post("first")
	post("<img src=x id=planted>\n\tpay\u202egpj.exe, spelled \\u202e\r\n" + strings.Repeat("a line of filler\n", (8<<20-100)/17) + "the very end")
	b := newBrowser(t)
	b.signIn(s.link())
	b.click("li:first-child .row")
	b.sees(".block", "first")
	digest := b.eval(`document.querySelector(".digest").textContent`)
	b.click("li:last-child .row")
	b.sees(".block", "the very end")
	b.sees(".block", "<img src=x id=planted>")
	b.sees(".warning", "hidden characters")
	rig.Equal(t, "planted elements", b.eval(`document.querySelectorAll("#planted").length`), "0")
	rig.Equal(t, "marked", b.eval(`[...document.querySelectorAll(".block mark")].map(e => e.textContent)`), `\t,\u202e,\r`)
	b.sees(".warning", "folded")
	b.look("hostile")
	b.press(".gap")
	b.do(chromedp.ScrollIntoView(chromedp.CSS(".gap")))
	rig.Equal(t, "the page is small", b.eval(`document.body.textContent.length < 100000`), "true")
	b.look("long")

	const places = `JSON.stringify([document.activeElement.className, ...[...document.querySelectorAll("li:nth-child(2), .approve")].map(e => e.getBoundingClientRect())])`
	before := b.eval(places)
	s.run("approvals", "deny", digest)
	post(strings.Repeat("😀\u200b", 50_000) + "the end of one line")
	b.sees("li:first-child .gone", "")
	b.sees("li:nth-child(3)", "POST")
	rig.Equal(t, "focus and places", b.eval(places), before)
	b.click("li:nth-child(3) .row")
	b.sees(".block", "the end of one line")
	rig.Equal(t, "a fold cuts no character",
		b.eval(`[...document.querySelectorAll(".block .exact")].every(e => e.textContent.isWellFormed() && !e.textContent.includes("\x7f"))`), "true")
	rig.Equal(t, "calls that reached the origin", len(api.Requests()), 0)
}
