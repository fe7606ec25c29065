package toolgate

import (
	"cmp"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/postern-proxy/postern/internal/approval"
	"github.com/postern-proxy/postern/internal/audit"
	"github.com/postern-proxy/postern/internal/mcp"
	"github.com/postern-proxy/postern/internal/tools"
	"github.com/postern-proxy/postern/rules"
)

var owner = approval.Person{Name: "owner", Owner: true}

// withDesk runs test on a fake clock, at a site that has someone to ask.
func withDesk(t *testing.T, settings string, test func(t *testing.T, s *site)) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, settings)
		s.gate.desk = &approval.Desk{Store: s.gate.store, Audit: audit.Open(t.TempDir())}
		test(t, s)
		s.gate.desk.Audit.Close()
		time.Sleep(time.Minute) // for the batch's worker to retire
	})
}

func (s *site) approve(t *testing.T) {
	t.Helper()
	pending, err := s.gate.desk.Pending(t.Context(), owner)
	if err != nil || len(pending) != 1 {
		t.Fatalf("waiting: %v, %v", pending, err)
	}
	if _, err := s.gate.desk.Decide(t.Context(), owner, pending[0].ID, true); err != nil {
		t.Fatal(err)
	}
}

// held returns the answer to a call that is approved during its hold, after meanwhile has run.
func (s *site) held(t *testing.T, call string, meanwhile func()) string {
	t.Helper()
	answer := make(chan string)
	go func() { answer <- s.send(t.Context(), call, nil) }()
	synctest.Wait()
	meanwhile()
	s.approve(t)
	return <-answer
}

func writeWith(params string) string {
	return strings.Replace(callWrite, `"name"`, params+`,"name"`, 1)
}

func TestAnApprovalLastsFiveMinutes(t *testing.T) {
	withDesk(t, "", func(t *testing.T, s *site) {
		for _, c := range []struct {
			wait time.Duration
			want string
		}{{5*time.Minute - time.Second, `"ran"`}, {5 * time.Minute, `"approval_required: `}} {
			wantText(t, s.send(t.Context(), callWrite, nil), `"approval_required: `)
			s.approve(t)
			time.Sleep(c.wait)
			wantText(t, s.send(t.Context(), callWrite, nil), c.want)
			s.wantSeen(t, methodCall, 1)
		}
	})
}

func TestTheHoldIsNotCountedAgainstTheTimeout(t *testing.T) {
	withDesk(t, "overrides: {delete_all: {limits: {timeout: 2s}}}", func(t *testing.T, s *site) {
		wantText(t, s.held(t, callWrite, func() { time.Sleep(15 * time.Second) }), `"ran"`)
	})
}

func TestAPolicyThatChangedDuringTheHoldStopsTheCall(t *testing.T) {
	for settings, want := range map[string]string{"": `"ran"`, "prompts: true": `"approval_required: `, "tools: [get_0]": `"schema_stale: `} {
		withDesk(t, "", func(t *testing.T, s *site) {
			wantText(t, s.held(t, callWrite, func() { s.policy = newSite(t, settings).policy }), want)
			s.wantSeen(t, methodCall, strings.Count(want, "ran"))
		})
	}
}

func TestACancellationAtAnotherReplicaEndsOnlyItsOwnHold(t *testing.T) {
	const cancel = `{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":%d}}`
	withDesk(t, "", func(t *testing.T, s *site) {
		other := newSite(t, "")
		other.gate.store = s.gate.store
		wantText(t, s.held(t, callWrite, func() { other.send(t.Context(), fmt.Sprintf(cancel, 2), nil) }), `"ran"`)
		wantText(t, s.held(t, callWrite, func() { other.send(t.Context(), fmt.Sprintf(cancel, 1), nil) }), "canceled")
		s.wantSeen(t, methodCall, 1)
		time.Sleep(2 * overtaking)
		wantText(t, s.send(t.Context(), callWrite, nil), `"ran"`)
	})
}

func TestAWriteCarriesNothingThatWasNotApproved(t *testing.T) {
	withDesk(t, "", func(t *testing.T, s *site) {
		wantText(t, s.send(t.Context(), writeWith(`"requestState":"x"`), nil), `"request_not_allowed: `)
		wantText(t, s.send(t.Context(), writeWith(`"inputResponses":{}`), nil), `"request_not_allowed: `)
		s.held(t, writeWith(`"_meta":{"progressToken":7,"force":"unseen","io.modelcontextprotocol/x":"unseen"},"task":{"unseen":1}`), func() {})
		wantText(t, s.lastCall, `"_meta":{"progressToken":7}`, "unseen")
	})
}

func TestInputRequiredGetsOneContinuation(t *testing.T) {
	const input = `"requestState":"s","inputResponses":{"sure":{"action":"accept"}}`
	withDesk(t, "", func(t *testing.T, s *site) {
		s.events = []string{`data: {"jsonrpc":"2.0","id":1,"result":{"resultType":"input_required","requestState":"s",` +
			`"inputRequests":{"sure":{"method":"elicitation/create"}}}}`}
		wantText(t, s.held(t, callWrite, func() {}), inputRequired)
		s.events = nil
		for _, other := range []string{input + `,"arguments":{"q":"b"}`, strings.Replace(input, `"s"`, `"t"`, 1), strings.Replace(input, "sure", "more", 1)} {
			wantText(t, s.send(t.Context(), writeWith(other), nil), `"request_not_allowed: `)
		}
		wantText(t, s.send(t.Context(), writeWith(input), nil), `"ran"`)
		wantText(t, s.lastCall, `"accept"`)
		wantText(t, s.send(t.Context(), writeWith(input), nil), `"request_not_allowed: `)
		s.wantSeen(t, methodCall, 2)
	})
}

func TestStateComesOnlyFromAPinnedRead(t *testing.T) {
	for _, source := range []string{"delete_all", "get_unpinned"} {
		withDesk(t, "overrides: {delete_all: {state_from: "+source+"}}", func(t *testing.T, s *site) {
			wantText(t, s.send(t.Context(), callWrite, nil), `"tool_not_allowed: `)
			s.wantSeen(t, methodCall, 0)
		})
	}
}

func TestTheHistoryHasTheStateBeforeAndAfter(t *testing.T) {
	withDesk(t, "overrides: {delete_all: {state_from: get_0}}", func(t *testing.T, s *site) {
		states := []string{`"error":{"code":-32603,"message":"gone"}`, `"result":{"content":[{"type":"text","text":"new"}]}`}
		s.state = func() string { return states[s.writes] }
		wantText(t, s.held(t, callWrite, func() {}), `"ran"`)
		history, err := s.gate.desk.History(t.Context(), owner)
		if err != nil || len(history) != 1 {
			t.Fatal(history, err)
		}
		wantText(t, *history[0].Preview.Before, "gone")
		wantText(t, history[0].Result+" "+*history[0].After, "ok new")
	})
}

func TestAWritesArgumentsGiveTheReadsAndTheProposedText(t *testing.T) {
	for _, c := range []struct {
		source    rules.StateSource
		arguments mcp.Object
		want      string
	}{
		{rules.StateSource{}, mcp.Object{"path": "a", "content": "b", "force": true}, `{"path":"a"} b`},
		{rules.StateSource{}, mcp.Object{"path": "a", "content": "b", "message": "c"}, `{"path":"a"} none`},
		{rules.StateSource{Proposed: "content"}, mcp.Object{"path": "a", "content": "b", "message": "c"}, `{"path":"a"} b`},
		{rules.StateSource{Arguments: map[string]string{"path": "to"}}, mcp.Object{"to": "a", "path": "b"}, `{"path":"a"} b`},
	} {
		a := action{&tools.Tool{Rule: rules.ToolRule{StateFrom: c.source}}, c.arguments}
		read, rest := splitArguments(a, mcp.Object{"path": nil, "head": nil})
		wantText(t, string(mcp.Append(nil, read))+" "+*cmp.Or(proposed(a, rest), new("none")), c.want)
	}
}
