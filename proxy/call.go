package proxy

import (
	"net/http"

	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/internal/telemetry"
	"github.com/postern-proxy/postern/resolver"
	"github.com/postern-proxy/postern/rules"
	"github.com/postern-proxy/postern/vaultcreds"
)

// call is one request on its way through the proxy.
type call struct {
	proxy  *Proxy
	w      http.ResponseWriter
	r      *http.Request
	from   *rules.Arrival
	record Record

	policy     *rules.Policy
	grant      *rules.Grant
	forGate    bool // the tool gate made the request, and reads the answer
	opening    opening
	watch      watch
	upload     upload
	conn       *resolver.Conn
	credential *vaultcreds.Credential // nil on a route that has none
	guarded    bool                   // Postern added If-Match
	userID     string
	receipt    refusal.Receipt
	answer     answer
}

func (p *Proxy) begin(w http.ResponseWriter, r *http.Request, from *rules.Arrival) *call {
	c := &call{proxy: p, w: w, r: r, from: from, record: telemetry.Begin(telemetry.Call, from.Source)}
	c.record.Method, c.record.Target = r.Method, from.Target()
	c.opening.changes = p.open.changes.Load()
	return c
}

// serve is the flow. A step that fails ends the call, and end tells the sandbox and the log.
func (c *call) serve() (err error) {
	if c.grant, err = c.decide(); err != nil {
		return err
	}
	defer c.grant.End()
	defer c.unregister()
	if err = c.register(); err != nil {
		return err
	}
	done, err := c.takeQuota()
	if err != nil {
		return err
	}
	defer done()
	switch {
	case c.grant.Route().MCP() != nil:
		return c.gate()
	case c.grant.NeedsApproval():
		return c.confirm()
	default:
		c.policy = nil // a stream can outlast many reloads
		return c.forward()
	}
}

// forward takes a granted call to its origin, and the answer back.
func (c *call) forward() (err error) {
	if c.r.ContentLength > c.grant.Limits().Request {
		return errRequestTooLarge(c.grant)
	}
	ctx := c.watch.start(c)
	defer c.release()

	if err = c.connect(ctx, false); err != nil {
		return err
	}
	if err = c.readCredential(ctx); err != nil {
		return err
	}
	if err = c.recordWrite(ctx); err != nil {
		return err
	}
	response, err := c.send(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()

	if err = c.checkGuard(response); err != nil {
		return err
	}
	c.maskHeader(response.Header)
	if err = c.proxy.redirects.Check(c.grant, response.StatusCode, response.Header); err != nil {
		return err
	}
	c.record.Enter(telemetry.Body)
	if response.StatusCode == http.StatusSwitchingProtocols {
		return c.relayWebSocket(ctx, response)
	}
	return c.relay(ctx, response)
}

// decide finds who is calling, the one canonical target, and the route.
func (c *call) decide() (grant *rules.Grant, err error) {
	c.policy = c.proxy.policy.Load()
	caller, err := c.from.Caller(c.policy)
	if err != nil {
		return nil, err
	}
	c.record.Sandbox = caller.Name()
	defer func() { c.noteWrite(caller, grant) }()
	canonical, err := rules.NewCall(caller, c.from, c.r)
	if target := canonical.Target(); target.Host.IsValid() {
		c.record.Target = target
	}
	if err != nil {
		return nil, err
	}
	grant, err = c.proxy.redirects.Decide(c.policy, canonical)
	if err == nil {
		c.record.Route = grant.Route().Name()
	}
	return grant, err
}

func (c *call) release() {
	if c.conn != nil {
		c.conn.Release()
	}
	if c.credential != nil {
		c.credential.Drop()
	}
	c.watch.stop()
}
