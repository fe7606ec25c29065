package gate

import (
	"bytes"
	"context"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/internal/store"
	"github.com/postern-proxy/postern/internal/telemetry"
	"github.com/postern-proxy/postern/internal/toolgate"
	"github.com/postern-proxy/postern/internal/tools"
	"github.com/postern-proxy/postern/rules"
	"github.com/postern-proxy/postern/test/rig"
)

// inProcess joins a client, the gate and a server with no socket, so that the clock can be faked.
type inProcess struct {
	gate   *toolgate.Gate
	policy *rules.Policy
	grant  *rules.Grant
	server *Server
}

func (p inProcess) RoundTrip(r *http.Request) (*http.Response, error) {
	w := httptest.NewRecorder()
	err := p.gate.Serve(w, r, toolgate.Call{Policy: p.policy, Grant: p.grant, Origin: p, Record: new(telemetry.Record)})
	if w.Body.Len() > 0 {
		err = nil
	}
	return w.Result(), err
}

func (p inProcess) Send(ctx context.Context, r toolgate.Request) (*http.Response, error) {
	request := httptest.NewRequestWithContext(ctx, r.Method, "/mcp", bytes.NewReader(r.Body))
	request.Header = r.Header
	w := httptest.NewRecorder()
	p.server.ServeHTTP(w, request)
	return w.Result(), nil
}

func TestAHandleExpiresAfterTenMinutes(t *testing.T) {
	t.Parallel()
	site := NewSite(t, Dialect{Stateless, true}).Start(Config{})
	policy, err := rules.Load(filepath.Join(site.Lab.Dir, "postern.yaml"))
	rig.Check(t, err)
	lock, err := tools.ReadLock(filepath.Join(site.Lab.Dir, "postern.lock"))
	rig.Check(t, err)
	caller, err := policy.Identify(netip.MustParseAddr("127.0.0.1"))
	rig.Check(t, err)

	synctest.Test(t, func(t *testing.T) {
		p := inProcess{toolgate.New(new(store.Memory), lock, nil), policy, policy.GateGrant(caller, policy.Gated()[0]), NewServer(site.Dialect)}
		agent := Connect(t, &sdk.StreamableClientTransport{Endpoint: site.Endpoint, HTTPClient: &http.Client{Transport: p}}, Stateless, nil)
		handle := agent.Handle("get_note")
		time.Sleep(10*time.Minute - time.Second)
		agent.Read(handle, noteOne).Want(gotNoteOne)
		time.Sleep(2 * time.Second)
		agent.Read(handle, noteOne).WantRefusal(refusal.HandleInvalid)
		rig.Equal(t, "calls", len(p.server.Calls()), 1)
		agent.Read(agent.Handle("get_note"), noteOne).Want(gotNoteOne)
	})
}
