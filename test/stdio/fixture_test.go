//go:build linux

package stdio

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"strings"
	"syscall"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/postern-proxy/postern/test/rig"
)

// The test binary is also a server, for the 2026 revision and for faults.
func TestMain(m *testing.M) {
	if len(os.Args) != 2 || os.Args[1] != "fixture" {
		os.Exit(m.Run())
	}
	server := mcp.NewServer(&mcp.Implementation{Name: "fixture", Version: "1"}, nil)
	mcp.AddTool(server, &mcp.Tool{Name: "get_act", Annotations: &mcp.ToolAnnotations{ReadOnlyHint: true}},
		func(ctx context.Context, r *mcp.CallToolRequest, in struct {
			Act string `json:"act"`
		}) (*mcp.CallToolResult, any, error) {
			return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: act(ctx, server, r, in.Act)}}}, nil, nil
		})
	_ = server.Run(context.Background(), &mcp.StdioTransport{})
	if signal.Ignored(syscall.SIGTERM) {
		_ = exec.Command("sleep", "60").Run()
	}
}

func act(ctx context.Context, server *mcp.Server, r *mcp.CallToolRequest, name string) string {
	switch name {
	case "echo":
		return "echoed"
	case "hang":
		_ = os.WriteFile("hanging", nil, 0o600)
		<-ctx.Done()
		_ = os.WriteFile("stopped", nil, 0o600)
	case "crash":
		os.Exit(3)
	case "large":
		return strings.Repeat("x", 200<<10)
	case "noise":
		fmt.Println("\x1b[2Jdebugging")
	case "babble":
		fmt.Print(strings.Repeat("debugging\n", 100))
	case "chatter":
		for range 2000 {
			_ = r.Session.NotifyProgress(ctx, &mcp.ProgressNotificationParams{ProgressToken: r.Params.GetProgressToken()})
		}
	case "progress":
		_ = r.Session.NotifyProgress(ctx, &mcp.ProgressNotificationParams{ProgressToken: r.Params.GetProgressToken(), Message: "halfway"})
	case "ping":
		return fmt.Sprint("pinged: ", r.Session.Ping(ctx, nil))
	case "change":
		server.AddTool(&mcp.Tool{Name: "get_new", InputSchema: map[string]any{"type": "object"}}, nil)
	case "stubborn":
		signal.Ignore(syscall.SIGTERM)
	default:
		output, _ := exec.Command("sh", "-c", name).CombinedOutput()
		fmt.Fprint(os.Stderr, string(output))
		return string(output)
	}
	return "done"
}

func (s *site) pinFixture(more string) {
	s.t.Helper()
	self, err := os.Executable()
	rig.Check(s.t, err)
	s.configure("  mcp: {expose: names}\n"+more, self, "fixture")
	s.want(0, "tools pin --yes")
}

func (s *site) await(name string) {
	s.t.Helper()
	rig.Eventually(s.t, name, func() bool { return os.Remove(s.path("work/"+name)) == nil })
}
