//go:build linux

package stdio

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/postern-proxy/postern/internal/testenv"
	"github.com/postern-proxy/postern/test/rig"
)

func npmServer(t *testing.T, name string) (node, script string) {
	t.Helper()
	name = "@modelcontextprotocol/" + name
	return testenv.Program(t, "node"), filepath.Join(testenv.NodeModules(t, name), name, "dist", "index.js")
}

// byHandle finds a tool's handle, and calls it through via.
func byHandle(t *testing.T, session *mcp.ClientSession, via, tool string, arguments map[string]any) string {
	t.Helper()
	cards := call(t, session, "find_actions", map[string]any{"query": tool})
	match := regexp.MustCompile(`"handle":"([^"]+)","name":"` + tool + `"`).FindStringSubmatch(cards)
	if match == nil {
		t.Fatalf("no card for %s in %s", tool, cards)
	}
	return call(t, session, via, map[string]any{"handle": match[1], "arguments": arguments})
}

func TestFilesystemServerReadsAndItsWritesAreStopped(t *testing.T) {
	node, script := npmServer(t, "server-filesystem")
	s := newSite(t)
	if s == nil {
		return
	}
	note := s.Write("work/note", "the first text")
	s.configure("approvals: {hold: 1ms}", node, script, s.work)
	s.want(0, "tools pin --yes")
	session := s.connect("", nil)
	rig.Equal(t, "read", byHandle(t, session, "read_action", "read_text_file", map[string]any{"path": note}), "the first text")
	contains(t, byHandle(t, session, "run_action", "write_file", map[string]any{"path": note, "content": "another"}), "error: approval_required")
	rig.Equal(t, "the file", s.read(note), "the first text")
	rig.Check(t, session.Close())
	contains(t, s.read(s.path("log")), "read_text_file", "write_file", "approval_required")
	lacks(t, s.read(s.path("log")), note)
}

func TestMemoryServerGetsItsVariable(t *testing.T) {
	node, script := npmServer(t, "server-memory")
	s := newSite(t)
	if s == nil {
		return
	}
	s.env = []string{"MEMORY_FILE_PATH=" + s.Write("work/memory.jsonl", `{"type":"entity","name":"postern","entityType":"gate","observations":[]}`)}
	s.configure("  env: [MEMORY_FILE_PATH]\n  mcp: {expose: names}", node, script)
	s.want(0, "tools pin --yes")
	contains(t, call(t, s.connect("2025-06-18", nil), "read_graph", map[string]any{}), "postern")
}

func TestChangedFileIsRefusedWithBothDigests(t *testing.T) {
	s := newSite(t)
	if s == nil {
		return
	}
	binary := s.Write("sh", s.read("/bin/sh"))
	script := s.Write("work/server", "#!/bin/sh\necho >ran; echo >>server; mv server other; cat >/dev/null\n")
	rig.Check(t, os.Chmod(binary, 0o700))
	rig.Check(t, os.Chmod(script, 0o700))
	for _, command := range [][]string{{binary, script}, {script}} {
		changed := command[0]
		s.configure("", command...)
		pinned, before := s.digest(changed), s.read(script)
		s.want(0, "stdio local", "Read-only file system")
		s.await("ran")
		rig.Equal(t, "the script", s.read(script), before)

		rig.Check(t, os.WriteFile(changed, []byte(s.read(changed)+"\n"), 0o700))
		s.want(1, "stdio local", "was not run", changed, pinned, s.digest(changed))
		if _, err := os.Stat(s.path("work/ran")); err == nil {
			t.Errorf("the server ran with %s changed", changed)
		}
	}
	rig.Check(t, os.Remove(script))
	s.want(1, "stdio local", "cannot read the pinned file")
	s.want(1, "stdio other", `no server "other"`, `"local"`)
	s.env = []string{"POSTERN_CONFIG="}
	s.want(2, "stdio local", "--config")
}

func TestServerHasOnlyItsOwnFolderVariablesAndRoutes(t *testing.T) {
	testenv.Program(t, "curl")
	s := newSite(t)
	if s == nil {
		return
	}
	hello := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(w, fmt.Sprint("keyed: ", r.Header.Get("Authorization") == "Bearer "+rig.Secret))
	})
	own, other := s.Origin("own.example.com", hello), s.Origin("other.example.com", hello)
	s.env = []string{"PASSED=yes", "UNLISTED=no", "EDITOR=vi", "VAULT_CLIENT_KEY=" + s.Write("client.key", "private")}
	s.pinFixture("  env: [PASSED, SET=here]\n  routes: [own]\nroutes:\n" + own.Route("name: own", s.Key()) + other.Route())
	session := s.connect("", nil)
	shell := func(script string) string { return call(t, session, "get_act", map[string]any{"act": script}) }
	env := shell("env")
	contains(t, env, "PASSED=yes", "SET=here", "PWD="+s.work)
	lacks(t, env, "UNLISTED", "EDITOR", "VAULT_", "POSTERN_CONFIG")
	rig.Equal(t, "files", shell("cd ..; ls -d key client.key postern.yaml 2>/dev/null"), "postern.yaml\n")
	rig.Equal(t, "its route", shell("curl -sS "+own.URL), "keyed: true")
	lacks(t, shell("curl -sS "+other.URL), "keyed")

	run := s.command("run", "--", "cat", "../client.key")
	run.Dir = s.work
	output, _ := run.CombinedOutput()
	contains(t, string(output), "No such file")
}

func TestNotificationsReachTheClientInBothEras(t *testing.T) {
	s := newSite(t)
	if s == nil {
		return
	}
	s.pinFixture("")
	for _, version := range []string{"2025-11-25", "2026-07-28"} {
		heard := make(chan string, 8)
		session := s.connect(version, &mcp.ClientOptions{
			ProgressNotificationHandler: func(_ context.Context, r *mcp.ProgressNotificationClientRequest) { heard <- r.Params.Message },
			ToolListChangedHandler:      func(context.Context, *mcp.ToolListChangedRequest) { heard <- "changed" },
		})
		rig.Equal(t, "revision", session.InitializeResult().ProtocolVersion, version)
		for _, step := range [][2]string{{"progress", "halfway"}, {"change", "changed"}} {
			_, err := session.CallTool(t.Context(), &mcp.CallToolParams{Meta: mcp.Meta{"progressToken": "p"}, Name: "get_act", Arguments: map[string]any{"act": step[0]}})
			rig.Check(t, err)
			rig.Eventually(t, version+" "+step[0], func() bool { return len(heard) > 0 })
			rig.Equal(t, "notification", <-heard, step[1])
		}
		if version < "2026" {
			rig.Equal(t, "the server's request", call(t, session, "get_act", map[string]any{"act": "ping"}), "pinged: <nil>")
		}
	}
}
