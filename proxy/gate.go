package proxy

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/internal/telemetry"
	"github.com/postern-proxy/postern/internal/toolgate"
	"github.com/postern-proxy/postern/rules"
)

// gate hands a call on an MCP route to the tool gate. Each request that the gate sends for it takes forward's path.
func (c *call) gate() error {
	if c.proxy.gate == nil {
		return &refusal.Error{Code: refusal.RequestNotAllowed, What: "this proxy has no tool gate", Key: "routes[].mcp"}
	}
	origin := &gateOrigin{proxy: c.proxy, grant: c.grant, protoMajor: c.r.ProtoMajor}
	renew := func() (*rules.Policy, *rules.Grant, error) {
		grant, err := c.decide()
		if err == nil {
			origin.replaceGrant(grant)
		}
		return c.policy, grant, err
	}
	defer func() { origin.grant.End() }()
	policy := c.policy
	c.policy = nil // a stream can outlast many reloads
	err := c.proxy.gate.Serve(c.w, c.r, toolgate.Call{Policy: policy, Grant: c.grant, Origin: origin, Record: &c.record, Renew: renew})
	if failed, ok := errors.AsType[*toolgate.SendError](err); ok {
		c.receipt = failed.Receipt
	}
	c.upload.sent.Store(c.record.RequestBytes)
	origin.report(&c.record, err != nil || c.record.Refusal != "")
	return err
}

// GateOrigin reaches the MCP endpoint of a Grant's route, for as long as the Grant lasts.
func (p *Proxy) GateOrigin(g *rules.Grant) toolgate.Origin {
	return &gateOrigin{proxy: p, grant: g, protoMajor: 1}
}

// gateOrigin sends the gate's requests, and adds up what the one log line says of them.
type gateOrigin struct {
	proxy      *Proxy
	protoMajor int

	mu         sync.Mutex
	grant      *rules.Grant
	total      Record // its Stage is that of the latest request
	lastFailed bool
}

func (o *gateOrigin) replaceGrant(grant *rules.Grant) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.grant.End()
	o.grant = grant
}

// Send runs a request as a call of its own, whose client is a pipe.
func (o *gateOrigin) Send(ctx context.Context, r toolgate.Request) (*http.Response, error) {
	o.mu.Lock()
	grant, err := o.grant.ForGate(r.Read, r.Limits)
	o.mu.Unlock()
	if refused, ok := errors.AsType[*refusal.Error](err); ok {
		return nil, &toolgate.SendError{Refusal: refused}
	} else if err != nil {
		return nil, err
	}
	return o.sendAs(ctx, grant, r)
}

func (o *gateOrigin) sendAs(ctx context.Context, grant *rules.Grant, r toolgate.Request) (*http.Response, error) {
	ctx, cancel := context.WithCancel(ctx)
	request := (&http.Request{
		Method: r.Method, Host: grant.Target().Authority(), ProtoMajor: o.protoMajor,
		Header: r.Header, Body: heldBody{bytes.NewReader(r.Body)}, ContentLength: int64(len(r.Body)),
	}).WithContext(ctx)
	answer := newPipe(cancel)
	c := &call{proxy: o.proxy, w: answer, r: request, grant: grant, forGate: true, record: Record{Start: time.Now()}}
	go func() { answer.end(o.run(c)) }()
	return answer.response()
}

func (o *gateOrigin) run(c *call) error {
	defer c.grant.End()
	err := c.forward()
	o.add(&c.record, err != nil)
	if err == nil {
		return nil
	}
	if refused := c.blame(err); refused != nil {
		return &toolgate.SendError{Refusal: refused, Receipt: c.receipt}
	}
	return &toolgate.SendError{Refusal: errBrokeOff("the gate gave the request up"), Receipt: c.receipt}
}

func (o *gateOrigin) add(r *Record, failed bool) {
	r.End()
	o.mu.Lock()
	defer o.mu.Unlock()
	if r.Keyed {
		o.total.Keyed, o.total.VaultVersion = true, r.VaultVersion
	}
	o.total.Stage, o.lastFailed = r.Stage, failed
	for stage := telemetry.Connect; stage <= telemetry.Body; stage++ {
		o.total.Stages[stage] += r.Stages[stage]
	}
}

// report moves the requests' time out of the gate's stage, and names the stage of the one that failed the call.
func (o *gateOrigin) report(r *Record, refused bool) {
	r.End()
	o.mu.Lock()
	defer o.mu.Unlock()
	r.Keyed, r.VaultVersion = o.total.Keyed, o.total.VaultVersion
	for stage, took := range o.total.Stages {
		r.Stages[stage] += took
		r.Stages[telemetry.Gate] = max(0, r.Stages[telemetry.Gate]-took)
	}
	if refused && o.lastFailed {
		r.Stage = o.total.Stage
	}
}

// heldBody is a request body that is all in memory.
type heldBody struct{ io.Reader }

func (heldBody) Arrived() bool { return true }

func (heldBody) Close() error { return nil }
