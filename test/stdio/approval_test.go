//go:build linux

package stdio

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/postern-proxy/postern/test/rig"
)

// waiting returns the id of the one call that waits, once there is one.
func (s *site) waiting() string {
	s.t.Helper()
	var calls []struct{ ID string }
	rig.Eventually(s.t, "a waiting call", func() bool {
		output, err := s.command("approvals", "list", "--json").Output()
		rig.Check(s.t, err)
		rig.Check(s.t, json.Unmarshal(output, &calls))
		return len(calls) == 1
	})
	return calls[0].ID
}

func TestAnApprovedWriteMakesAFileUnlessOneHasAppeared(t *testing.T) {
	node, script := npmServer(t, "server-filesystem")
	s := newSite(t)
	if s == nil {
		return
	}
	s.configure("  mcp: {overrides: {write_file: {state_from: read_text_file}}}\napprovals: {hold: 1ms}", node, script, s.work)
	s.want(0, "tools pin --yes")
	session, note := s.connect("", nil), s.path("work/note")
	write := func(phrases ...string) map[string]any {
		contains(t, byHandle(t, session, "run_action", "write_file", map[string]any{"path": note, "content": "the agent's text"}), "error: approval_required")
		id := s.waiting()
		s.want(0, fmt.Sprint("approvals approve --yes ", id), phrases...)
		return map[string]any{"approval": id}
	}
	resume := write("ENOENT", "+the agent's text")
	s.Write("work/note", "a person's text")
	contains(t, call(t, session, "run_action", resume), "error: target_changed")
	rig.Equal(t, "the file", s.read(note), "a person's text")

	resume = write("-a person's text", "+the agent's text")
	lacks(t, call(t, session, "run_action", resume), "error: ")
	contains(t, call(t, session, "run_action", resume), "error: approval_required")
	rig.Equal(t, "the file", s.read(note), "the agent's text")
	rig.Check(t, session.Close())
	s.want(0, "audit verify")
	contains(t, s.read(s.path("home/.local/state/postern/audit.jsonl")), `"sent"`, `"result"`, "target_changed")
}

func TestACanceledHoldWritesNothing(t *testing.T) {
	node, script := npmServer(t, "server-filesystem")
	s := newSite(t)
	if s == nil {
		return
	}
	s.configure("  mcp: {expose: names}", node, script, s.work)
	s.want(0, "tools pin --yes")
	session, note := s.connect("", nil), s.Write("work/note", "the first text")
	arguments := map[string]any{"path": note, "content": "another"}
	ctx, cancel := context.WithCancel(t.Context())
	go func() { _, _ = session.CallTool(ctx, &mcp.CallToolParams{Name: "write_file", Arguments: arguments}) }()
	id := s.waiting()
	cancel()
	rig.Eventually(t, "the hold's end", func() bool { return strings.Contains(s.read(s.path("log")), "write_file") })
	s.want(0, "approvals approve --yes "+id)
	rig.Equal(t, "the file", s.read(note), "the first text")
	lacks(t, call(t, session, "write_file", arguments), "error: ")
	rig.Equal(t, "the file after a new call", s.read(note), "another")
}
