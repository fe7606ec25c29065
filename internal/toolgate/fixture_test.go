package toolgate

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"sync"
	"testing"

	"github.com/postern-proxy/postern/internal/mcp"
	"github.com/postern-proxy/postern/internal/store"
	"github.com/postern-proxy/postern/internal/telemetry"
	"github.com/postern-proxy/postern/internal/tools"
	"github.com/postern-proxy/postern/rules"
)

const (
	callRead   = `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"get_0","arguments":{"q":"a"}}}`
	callWrite  = `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"delete_all"}}`
	ranResult  = `{"jsonrpc":"2.0","id":1,"result":{"content":[{"type":"text","text":"ran"}]}}`
	toolFormat = `{"name":%q,"inputSchema":{"type":"object","properties":{"q":{"type":"string"}}},"annotations":{"readOnlyHint":true}}`
)

// site is a gate with 100 pinned tools, and the scripted server behind it.
type site struct {
	gate   *Gate
	policy *rules.Policy
	tools  string
	// streamsLists has listings come as events.
	streamsLists bool
	// list, if set, runs before each listing is answered, and may give the result.
	list func(cursor string) string
	// events, if set, are the stream that answers anything else.
	events []string
	// state, if set, gives the result or error of each tool that the gate calls for itself.
	state func() string
	// answer, if set, gives the body of an event stream, in place of events.
	answer func(ctx context.Context) io.Reader

	mu       sync.Mutex
	seen     map[string]int // by method, with "" for the rest
	writes   int
	lastCall string
}

func newSite(t testing.TB, settings string) *site {
	policy, err := rules.Parse([]byte("routes: [{name: s, host: s.example.com, paths: [/mcp], mcp: {expose: names, "+settings+"}}]"), ".")
	if err != nil {
		t.Fatal(err)
	}
	names := []string{"delete_all"}
	for i := range 99 {
		names = append(names, fmt.Sprint("get_", i))
	}
	pins, listed := tools.Pins{Tools: map[string]mcp.Object{}}, []any{}
	for _, name := range names {
		definition, _ := mcp.ParseValue(fmt.Appendf(nil, toolFormat, name))
		pins.Tools[name], _ = definition.(map[string]any)
		listed = append(listed, definition)
	}
	lock := &tools.Lock{}
	lock.Set("s", pins)
	return &site{gate: New(&store.Memory{}, lock, nil), policy: policy, tools: `{"tools":` + string(mcp.Append(nil, listed)) + `}`, seen: map[string]int{}}
}

// origin lasts only as long as its Grant, as the proxy's does.
type origin struct {
	*site
	grant *rules.Grant
}

func (o origin) Send(ctx context.Context, r Request) (*http.Response, error) {
	if err := cmp.Or(o.grant.Check(), ctx.Err()); err != nil {
		return nil, err
	}
	m, err := mcp.ParseClient(r.Body)
	if err != nil {
		m = &mcp.Message{}
	}
	o.mu.Lock()
	o.seen[m.Method]++
	if m.Method == methodCall {
		o.lastCall = string(r.Body)
		if !r.Read {
			o.writes++
		}
	}
	o.mu.Unlock()
	kind, body := typeJSON, ranResult
	switch {
	case m.Method == methodList:
		result := ""
		if o.list != nil {
			result = o.list(m.Params.Text("cursor"))
		}
		body = fmt.Sprintf(`{"jsonrpc":"2.0","id":%q,"result":%s}`, m.ID, cmp.Or(result, o.tools))
		if o.streamsLists {
			kind, body = typeEvents, "data: "+body+"\n\n"
		}
	case o.state != nil && r.Read:
		body = fmt.Sprintf(`{"jsonrpc":"2.0","id":%q,%s}`, m.ID, o.state())
	case o.answer != nil:
		return &http.Response{StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {typeEvents}}, Body: io.NopCloser(o.answer(ctx))}, nil
	case o.events != nil:
		kind, body = typeEvents, strings.Join(o.events, "\n\n")+"\n\n"
	}
	return &http.Response{StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {kind}}, Body: io.NopCloser(strings.NewReader(body))}, nil
}

// send posts body, or makes a GET if there is none, and returns the answer or the error's text.
func (s *site) send(ctx context.Context, body string, header http.Header) string {
	r := &http.Request{Method: http.MethodPost, Header: header, Body: io.NopCloser(strings.NewReader(body))}
	if body == "" {
		r.Method = http.MethodGet
	}
	renew := func() (*rules.Policy, *rules.Grant, error) {
		caller, err := s.policy.Identify(netip.MustParseAddr("127.0.0.1"))
		return s.policy, s.policy.GateGrant(caller, s.policy.Gated()[0]), err
	}
	policy, grant, _ := renew()
	w := httptest.NewRecorder()
	defer grant.End()
	if err := s.gate.Serve(w, r.WithContext(ctx), Call{Policy: policy, Grant: grant, Origin: origin{s, grant}, Record: &telemetry.Record{}, Renew: renew}); err != nil {
		return err.Error()
	}
	return w.Body.String()
}

func (s *site) wantSeen(t *testing.T, method string, want int) {
	t.Helper()
	if got := s.seen[method]; got != want {
		t.Errorf("the server saw %q %d times, want %d", method, got, want)
	}
}

func wantText(t testing.TB, got, want string, unwanted ...string) {
	t.Helper()
	if !strings.Contains(got, want) {
		t.Errorf("no %q in %q", want, got)
	}
	for _, text := range unwanted {
		if strings.Contains(got, text) {
			t.Errorf("%q is in %q", text, got)
		}
	}
}
