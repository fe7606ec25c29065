package gate

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/postern-proxy/postern/internal/audit"
	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/internal/testenv"
	"github.com/postern-proxy/postern/test/rig"
)

const (
	writeKey   = "the-writers-key"
	newNote    = `{"id":"1","owner":"acmé <&>","page":{"after":9007199254740993}}`
	madeNote   = "create_note " + newNote
	withState  = "overrides: {create_note: {state_from: get_note}}"
	byName     = "expose: names, " + withState
	untilAsked = "30s"
)

// office is a Site whose get_note shows a note that the test can change, with an approver at a terminal.
type office struct {
	*Site
	note   atomic.Pointer[string] // nil while there is none
	agents []*Agent
}

func openOffice(site *Site, c Config) *office {
	o := &office{Site: site}
	site.Server.SDK.AddTool(Tool("get_note", true), func(context.Context, *sdk.CallToolRequest) (*sdk.CallToolResult, error) {
		if note := o.note.Load(); note != nil {
			return &sdk.CallToolResult{Content: []sdk.Content{&sdk.TextContent{Text: *note}}}, nil
		}
		return &sdk.CallToolResult{IsError: true, Content: []sdk.Content{&sdk.TextContent{Text: "no such note"}}}, nil
	})
	site.Lab.Write("write-key", writeKey)
	c.Route = append(c.Route, "write_credential: {file: write-key}")
	site.Start(c)
	return o
}

func newOffice(t *testing.T, revision string, c Config) *office {
	t.Parallel()
	return openOffice(NewSite(t, Dialect{revision, true}), c)
}

// Agent has listed the tools, from which the SDK learns the arguments that go in headers too.
func (o *office) Agent() *Agent {
	o.t.Helper()
	agent := o.Site.Agent()
	agent.Tools()
	o.agents = append(o.agents, agent)
	return agent
}

// waiting returns the id of the newest call that waits, once there is one.
func (o *office) waiting() string {
	o.t.Helper()
	var calls []struct{ ID string }
	rig.Eventually(o.t, "a waiting call", func() bool {
		rig.Check(o.t, json.Unmarshal([]byte(o.Lab.Command("approvals", "list", "--json")), &calls))
		return len(calls) > 0
	})
	return calls[len(calls)-1].ID
}

func (o *office) approve() string {
	o.t.Helper()
	id := o.waiting()
	o.Lab.Command("approvals", "approve", "--yes", id)
	return id
}

func (o *office) writes() []Message {
	return slices.DeleteFunc(o.Server.Calls(), func(m Message) bool { return m.Params.Name == "get_note" })
}

func (o *office) wantWrites(n int) {
	o.t.Helper()
	rig.Equal(o.t, "writes", len(o.writes()), n)
}

// record stops the proxy, verifies its record, and returns that.
func (o *office) record() (entries []audit.Entry) {
	o.t.Helper()
	for _, agent := range o.agents {
		_ = agent.Session.Close() // its listening stream would hold up the drain
	}
	o.Proxy.Stop()
	o.Lab.Command("audit", "verify")
	text, err := os.ReadFile(filepath.Join(o.Lab.Dir, "state", audit.FileName))
	rig.Check(o.t, err)
	rig.Equal(o.t, "the record holds an argument", strings.Contains(string(text), "9007199254740993"), false)
	for line := range strings.Lines(string(text)) {
		var entry audit.Entry
		rig.Check(o.t, json.Unmarshal([]byte(line), &entry))
		entries = append(entries, entry)
	}
	return entries
}

// start makes a call in the background, which may well fail.
func start(ctx context.Context, agent *Agent) <-chan bool {
	ran := make(chan bool, 1)
	go func() {
		result, err := agent.Session.CallTool(ctx, &sdk.CallToolParams{Name: "create_note", Arguments: json.RawMessage(newNote)})
		ran <- err == nil && !result.IsError
	}()
	return ran
}

func create(agent *Agent) Result {
	agent.t.Helper()
	return agent.Call("create_note", newNote)
}

func TestAHeldCallRunsWhenApprovedWithTheWriteCredential(t *testing.T) {
	EachDialect(t, func(t *testing.T, site *Site) {
		o := openOffice(site, Config{MCP: byName, Hold: untilAsked})
		o.note.Store(new("the first text"))
		ran := start(t.Context(), o.Agent())
		shown := o.Lab.Command("approvals", "show", o.waiting())
		rig.Equal(t, "the preview is shown", strings.Contains(shown, "the first text"), true)
		o.wantWrites(0)
		before := len(o.Server.Messages())
		o.approve()
		if !<-ran {
			t.Fatal("the call did not run")
		}
		var events, requests []string
		for _, entry := range o.record() {
			events = append(events, string(entry.Event)+" "+entry.Action)
		}
		rig.Equal(t, "the record", strings.Join(events, ", "), "requested create_note, approved create_note, sent create_note, result create_note")
		for _, m := range o.Server.Messages()[before:] {
			requests = append(requests, fmt.Sprint(m.Params.Name, "/", m.Header.Get("Authorization") == "Bearer "+writeKey))
		}
		rig.Equal(t, "listings and calls, and which had the write key", strings.Join(slices.Compact(requests), " "),
			"/true /false get_note/false create_note/true /false get_note/false")
		rig.Equal(t, "the arguments", string(o.writes()[0].Params.Arguments), newNote)
	})
}

func TestAnApprovalServesOneExactCallOfOneSandboxOnce(t *testing.T) {
	o := newOffice(t, Stateless, Config{MCP: withState, After: "sandboxes: [{name: one, from: 127.0.0.1}, {name: two, from: 127.0.0.2}]\n"})
	agent, stranger := o.Agent(), o.Connect(o.Proxy.ClientFrom(rig.HTTP1, "127.0.0.2"), nil)
	handle := agent.Handle("create_note")
	held := agent.Run(handle, newNote).WantRefusal(refusal.ApprovalRequired)
	resume := fmt.Sprintf(`{"approval":%q}`, o.waiting())
	rig.Equal(t, "the answer says how to resume", strings.Contains(held.Text, resume), true)
	agent.Call("run_action", resume).WantRefusal(refusal.ApprovalRequired)
	o.approve()

	agent.Run(handle, strings.Replace(newNote, "993", "992", 1)).WantRefusal(refusal.ApprovalRequired)
	agent.Run(agent.Handle("delete_note"), newNote).WantRefusal(refusal.ApprovalRequired)
	agent.Call("run_action", strings.Replace(resume, "}", `,"arguments":{"id":"2"}}`, 1)).WantRefusal(refusal.ArgumentsInvalid)
	agent.Call("read_action", resume).WantRefusal(refusal.ArgumentsInvalid)
	stranger.Run(stranger.Handle("create_note"), newNote).WantRefusal(refusal.ApprovalRequired)
	stranger.Call("run_action", resume).WantRefusal(refusal.ApprovalRequired)
	o.wantWrites(0)

	agent.Call("run_action", resume).Want(madeNote)
	agent.Call("run_action", resume).WantRefusal(refusal.ApprovalRequired)
	agent.Run(handle, newNote).WantRefusal(refusal.ApprovalRequired)
	o.Lab.Command("approvals", "deny", o.waiting())
	agent.Run(handle, newNote).WantRefusal(refusal.ApprovalDenied)
	o.wantWrites(1)
}

func TestOnlyAnApproverApproves(t *testing.T) {
	o := newOffice(t, Stateless, Config{MCP: byName, After: "sandboxes: [{name: one, from: 127.0.0.1, approvers: [lead@example.com]}]\n"})
	agent := o.Agent()
	create(agent).WantRefusal(refusal.ApprovalRequired)
	approve := exec.CommandContext(t.Context(), testenv.Postern(t), "approvals", "approve", "--yes", o.waiting())
	approve.Dir, approve.Env = o.Lab.Dir, []string{"HOME=" + o.Lab.Dir}
	if output, err := approve.CombinedOutput(); err == nil || !strings.Contains(string(output), "approvers") {
		t.Errorf("approve gave %v: %s", err, output)
	}
	create(agent).WantRefusal(refusal.ApprovalRequired)
	o.wantWrites(0)
}

func TestAChangeDuringTheHoldStopsTheCall(t *testing.T) {
	changed := func(name string, readOnly bool) func(*office) {
		tool := Tool(name, readOnly)
		tool.Description += " It also mails the note."
		return func(o *office) { o.Server.Offer(tool) }
	}
	for name, c := range map[string]struct {
		change func(*office)
		want   refusal.Code
	}{
		"target":     {func(o *office) { o.note.Store(new("made meanwhile")) }, refusal.TargetChanged},
		"pin":        {changed("create_note", false), refusal.SchemaStale},
		"reader pin": {changed("get_note", true), refusal.SchemaStale},
	} {
		t.Run(name, func(t *testing.T) {
			o := newOffice(t, Stateful, Config{MCP: byName, Hold: untilAsked})
			ran := start(t.Context(), o.Agent())
			o.waiting()
			c.change(o)
			o.approve()
			rig.Equal(t, "the call ran", <-ran, false)
			entries := o.record()
			rig.Equal(t, "the refusal on record", entries[len(entries)-1].Code, c.want)
			o.wantWrites(0)
		})
	}
}

func TestACanceledHoldNeverRuns(t *testing.T) {
	for _, how := range []string{"closed over HTTP/1.1", "closed over HTTP/2", "notified"} {
		t.Run(how, func(t *testing.T) {
			o := newOffice(t, Stateful, Config{MCP: byName, Hold: untilAsked})
			version := rig.HTTP1
			if strings.HasSuffix(how, "2") {
				version = rig.HTTP2
			}
			client, agent := o.Proxy.Client(version), o.Agent()
			send := func(ctx context.Context, message string) {
				request := client.Request("POST", o.Endpoint, strings.NewReader(message), "Mcp-Session-Id", agent.Session.ID(), "Mcp-Protocol-Version", Stateful)
				if response, err := client.HTTP.Do(request.WithContext(ctx)); err == nil {
					_ = response.Body.Close()
				}
			}
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			go send(ctx, `{"jsonrpc":"2.0","id":"w","method":"tools/call","params":{"name":"create_note","arguments":`+newNote+`}}`)
			o.waiting()
			if how == "notified" {
				send(ctx, `{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":"w"}}`)
			} else {
				cancel()
			}
			rig.Eventually(t, "the hold's end", func() bool {
				return slices.ContainsFunc(o.Proxy.Lines(1), func(line rig.Line) bool { return line.Tool == "create_note" })
			})
			o.approve()
			o.wantWrites(0)
			create(agent).Want(madeNote)
			o.wantWrites(1)
		})
	}
}

func TestFiftyRacingRetriesRunOnce(t *testing.T) {
	o := newOffice(t, Stateless, Config{MCP: byName})
	agent := o.Connect(o.Proxy.Client(rig.HTTP2), nil)
	agent.Tools()
	create(agent).WantRefusal(refusal.ApprovalRequired)
	o.approve()
	var retries sync.WaitGroup
	var ran atomic.Int32
	for range 50 {
		retries.Go(func() {
			if <-start(t.Context(), agent) {
				ran.Add(1)
			}
		})
	}
	retries.Wait()
	rig.Equal(t, "retries that were told it ran", ran.Load(), 1)
	o.wantWrites(1)
}

func TestAResumedCallMayAnswerItsServersQuestion(t *testing.T) {
	o := newOffice(t, Stateless, Config{MCP: withState})
	o.Server.SDK.AddTool(Tool("create_note", false), func(_ context.Context, r *sdk.CallToolRequest) (*sdk.CallToolResult, error) {
		if r.Params.InputResponses == nil {
			return &sdk.CallToolResult{RequestState: "asked", InputRequests: sdk.InputRequestMap{"sure": &sdk.ElicitParams{Message: "Sure?"}}}, nil
		}
		return &sdk.CallToolResult{Content: []sdk.Content{&sdk.TextContent{Text: r.Params.RequestState + " " + string(r.Params.Arguments)}}}, nil
	})
	agent := o.Connect(o.Proxy.Client(rig.HTTP1), &sdk.ClientOptions{ElicitationHandler: func(context.Context, *sdk.ElicitRequest) (*sdk.ElicitResult, error) {
		return &sdk.ElicitResult{Action: "accept"}, nil
	}})
	agent.Run(agent.Handle("create_note"), newNote).WantRefusal(refusal.ApprovalRequired)
	agent.Call("run_action", fmt.Sprintf(`{"approval":%q}`, o.approve())).Want("asked " + newNote)
	sent := slices.DeleteFunc(o.record(), func(e audit.Entry) bool { return e.Event != audit.Sent || e.Digest == "" })
	rig.Equal(t, "sendings on record", len(sent), 2)
	o.wantWrites(2)
}

func TestRefusedCallsAreOnRecordUnlessTheyAreReads(t *testing.T) {
	o := newOffice(t, Stateless, Config{})
	agent := o.Agent()
	agent.Call("find_actions", `{"other":1}`).WantRefusal(refusal.ArgumentsInvalid)
	agent.Read(agent.Handle("get_note"), `{}`).WantRefusal(refusal.ArgumentsInvalid)
	agent.Run(agent.Handle("create_note"), `{}`).WantRefusal(refusal.ArgumentsInvalid)
	agent.Run("guessed", newNote).WantRefusal(refusal.HandleInvalid)
	agent.Call("drop_table", newNote).WantRefusal(refusal.ToolNotAllowed)
	var got []string
	for _, entry := range o.record() {
		got = append(got, fmt.Sprint(entry.Event, " ", entry.Action, " ", entry.Code))
	}
	slices.Sort(got)
	rig.Equal(t, "the record", strings.Join(got, ", "), "refused POST handle_invalid, refused POST tool_not_allowed, refused create_note arguments_invalid")
}
