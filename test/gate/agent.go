package gate

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/test/rig"
)

// Agent is the Go SDK's client, connected through the proxy.
type Agent struct {
	Session *sdk.ClientSession

	t *testing.T
}

// Agent connects from the default sandbox.
func (s *Site) Agent() *Agent {
	s.t.Helper()
	return s.Connect(s.Proxy.Client(rig.HTTP1), nil)
}

// Connect is Agent with a choice of HTTP client, and so of sandbox. Options may be nil.
func (s *Site) Connect(client *rig.Client, options *sdk.ClientOptions) *Agent {
	s.t.Helper()
	return Connect(s.t, &sdk.StreamableClientTransport{Endpoint: s.Endpoint, HTTPClient: client.HTTP}, s.Revision, options)
}

// Connect returns an Agent that speaks revision over transport until the test ends.
func Connect(t *testing.T, transport sdk.Transport, revision string, options *sdk.ClientOptions) *Agent {
	t.Helper()
	client := sdk.NewClient(&sdk.Implementation{Name: "agent", Version: "1"}, options)
	session, err := client.Connect(context.WithoutCancel(t.Context()), transport, &sdk.ClientSessionOptions{ProtocolVersion: revision})
	rig.Check(t, err)
	t.Cleanup(func() { _ = session.Close() })
	rig.Equal(t, "the revision", session.InitializeResult().ProtocolVersion, revision)
	return &Agent{session, t}
}

// Tools returns the names that tools/list gives.
func (a *Agent) Tools() (names []string) {
	a.t.Helper()
	for tool, err := range a.Session.Tools(a.t.Context(), nil) {
		rig.Check(a.t, err)
		names = append(names, tool.Name)
	}
	return names
}

// Call calls a tool with arguments in JSON. An error of the protocol ends the test.
func (a *Agent) Call(tool, arguments string) Result {
	a.t.Helper()
	result, err := a.Session.CallTool(a.t.Context(), &sdk.CallToolParams{Name: tool, Arguments: json.RawMessage(arguments)})
	rig.Check(a.t, err)
	r := Result{CallToolResult: result, t: a.t}
	for _, content := range result.Content {
		if text, ok := content.(*sdk.TextContent); ok {
			r.Text += text.Text
		}
	}
	return r
}

// Card is one action that find_actions found.
type Card struct {
	Name, Handle, Risk string
	Parameters         json.RawMessage
}

// Find returns the cards that match query, by name.
func (a *Agent) Find(query string) map[string]Card {
	a.t.Helper()
	result := a.Call("find_actions", fmt.Sprintf(`{"query":%q}`, query))
	if result.IsError {
		a.t.Fatal(result.Text)
	}
	structured, err := json.Marshal(result.StructuredContent)
	rig.Check(a.t, err)
	var found struct{ Actions []Card }
	rig.Check(a.t, json.Unmarshal(structured, &found))
	cards := map[string]Card{}
	for _, card := range found.Actions {
		cards[card.Name] = card
	}
	return cards
}

// Handle returns a handle for a tool that must be on offer.
func (a *Agent) Handle(tool string) string {
	a.t.Helper()
	card, ok := a.Find("")[tool]
	if !ok {
		a.t.Fatalf("find_actions does not offer %s", tool)
	}
	return card.Handle
}

// Read calls read_action.
func (a *Agent) Read(handle, arguments string) Result {
	a.t.Helper()
	return a.Call("read_action", Action(handle, arguments))
}

// Run calls run_action.
func (a *Agent) Run(handle, arguments string) Result {
	a.t.Helper()
	return a.Call("run_action", Action(handle, arguments))
}

// Action returns the arguments of read_action or run_action.
func Action(handle, arguments string) string {
	return fmt.Sprintf(`{"handle":%q,"arguments":%s}`, handle, arguments)
}

// Result is a tool's result, with its text joined.
type Result struct {
	*sdk.CallToolResult
	Text string

	t *testing.T
}

// Want checks that the tool ran and said text.
func (r Result) Want(text string) Result {
	r.t.Helper()
	if r.IsError || r.Text != text {
		r.t.Errorf("got %.300q (isError %v), want %.300q", r.Text, r.IsError, text)
	}
	return r
}

// WantRefusal checks that the result is an error of text alone, which starts with code.
func (r Result) WantRefusal(code refusal.Code) Result {
	r.t.Helper()
	if !r.IsError || r.StructuredContent != nil || !strings.HasPrefix(r.Text, string(code)) {
		r.t.Errorf("got %.300q (isError %v), want the refusal %s", r.Text, r.IsError, code)
	}
	return r
}
