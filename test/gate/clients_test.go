package gate

import (
	_ "embed"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/internal/testenv"
	"github.com/postern-proxy/postern/test/rig"
)

const (
	noteOne    = `{"id":"1"}`
	gotNoteOne = "get_note " + noteOne
	fixedTools = "find_actions read_action run_action"
)

func TestGoClientFindsAndReadsThroughHandles(t *testing.T) {
	EachDialect(t, func(t *testing.T, site *Site) {
		site.Lab.Write("write-key", "the-writers-key")
		site.Start(Config{Route: []string{"write_credential: {file: write-key}"}})
		for _, v := range []rig.Version{rig.HTTP1, rig.HTTP2} {
			agent := site.Connect(site.Proxy.Client(v), nil)
			rig.Equal(t, "tools", strings.Join(slices.Sorted(slices.Values(agent.Tools())), " "), fixedTools)
			card := agent.Find("get_note")["get_note"]
			rig.Equal(t, "risk", card.Risk, "read")

			const exact = `{"id":"1","owner":"acmé","page":{"after":9007199254740993}}`
			result := agent.Read(card.Handle, exact).Want("get_note " + exact)
			if !strings.Contains(fmt.Sprint(result.Meta), "untrusted") {
				t.Errorf("the result is not marked as untrusted: %v", result.Meta)
			}
			agent.Run(card.Handle, noteOne).Want(gotNoteOne)
			agent.Read(card.Handle, fmt.Sprintf("%q", noteOne)).Want(gotNoteOne)
		}
		site.WantCalls(6)
		for _, m := range site.Server.Messages() {
			rig.Equal(t, m.Method+"'s credential", m.Header.Get("Authorization"), "Bearer "+rig.Secret)
		}
	})
}

//go:embed testdata/agent.mjs
var agentScript string

func TestTypeScriptClientsFindAndReadThroughHandles(t *testing.T) {
	node := testenv.Program(t, "node")
	testenv.NodeModules(t, "undici")
	testenv.NodeModules(t, "@modelcontextprotocol/sdk")
	modules := testenv.NodeModules(t, "@modelcontextprotocol/client")
	EachDialect(t, func(t *testing.T, site *Site) {
		site.Start(Config{})
		rig.Check(t, os.Symlink(modules, filepath.Join(site.Lab.Dir, "node_modules")))
		script := site.Lab.Write("agent.mjs", agentScript)
		for library, revision := range map[string]string{"sdk": Stateful, "client": site.Revision} {
			cmd := exec.CommandContext(t.Context(), node, "--no-warnings", script, library, site.Endpoint, "http://"+site.Proxy.Address)
			cmd.Env = []string{"NODE_EXTRA_CA_CERTS=" + site.Proxy.CAFile}
			output, err := cmd.CombinedOutput()
			if want := fmt.Sprintf("%s\n%s\n%s\n%s\n", revision, fixedTools, gotNoteOne, refusal.ApprovalRequired); err != nil || string(output) != want {
				t.Errorf("%s printed (error %v):\n%s\nwant:\n%s", library, err, output, want)
			}
		}
		site.WantCalls(2)
	})
}

func TestRealNamesKeepEveryOtherCheck(t *testing.T) {
	EachDialect(t, func(t *testing.T, site *Site) {
		agent := site.Start(Config{MCP: "expose: names, tools: [get_*, delete_*]"}).Agent()
		site.Server.Offer(Tool("get_unpinned", true))
		rig.Equal(t, "tools", strings.Join(agent.Tools(), " "), "delete_note get_note")
		agent.Call("create_note", noteOne).WantRefusal(refusal.ToolNotAllowed)
		agent.Call("get_unpinned", noteOne).WantRefusal(refusal.ToolNotAllowed)
		agent.Call("delete_note", noteOne).WantRefusal(refusal.ApprovalRequired)
		agent.Call("get_note", `{"id":"1","force":true}`).WantRefusal(refusal.ArgumentsInvalid)
		site.WantCalls(0)
		agent.Call("get_note", `{"id":"1","owner":"acme"}`).Want(`get_note {"id":"1","owner":"acme"}`)
	})
}
