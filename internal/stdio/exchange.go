package stdio

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"net/http"
	"net/netip"
	"strings"

	"github.com/postern-proxy/postern/internal/mcp"
	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/internal/telemetry"
	"github.com/postern-proxy/postern/internal/toolgate"
	"github.com/postern-proxy/postern/rules"
)

const (
	eventStream   = "text/event-stream"
	versionHeader = "Mcp-Protocol-Version"
)

var (
	errNoAnswer = &refusal.Error{Code: refusal.OriginBrokeOff, What: "the call ended with no answer", Cause: "no answer"}
	errHungUp   = &refusal.Error{Code: refusal.ApprovalRequired, What: "this call did not run: the client or the server ended first", Cause: "the session ended"}
)

// exchange takes one message through the gate, or with nil opens the listening stream. A request gets exactly one answer.
func (c *client) exchange(ctx context.Context, m *mcp.Message, text []byte) {
	record := c.record()
	defer c.log(&record)
	request := c.request(ctx, m, text)
	record.Method = request.Method
	var answer *mcp.Message
	w := &reply{header: http.Header{}, emit: func(out *mcp.Message) {
		if out.IsResponse() {
			answer = out
		} else {
			c.write(out)
		}
	}}
	s := c.server
	grant := s.policy.GateGrant(c.caller, s.route)
	err := s.Service().Gate().Serve(w, request, toolgate.Call{Policy: s.policy, Grant: grant, Origin: s, Record: &record, Renew: c.renew})
	w.finish()
	refused, _ := errors.AsType[*refusal.Error](err)
	if refused != nil && m != nil {
		record.Refuse(refused)
	} else if err != nil && ctx.Err() != nil {
		record.Cause = "the client left"
	}
	if m == nil || !m.IsRequest() {
		return
	}
	if answer == nil {
		answer = errorAnswer(nil, cmp.Or(refused, errNoAnswer))
	}
	c.answer(ctx, m, answer)
}

// renew lets no write start once the input has ended, though calls in progress get time to finish.
func (c *client) renew() (*rules.Policy, *rules.Grant, error) {
	if c.listening.Err() != nil {
		return nil, nil, errHungUp
	}
	s := c.server
	return s.policy, s.policy.GateGrant(c.caller, s.route), nil
}

// request gives a message the headers that its client would have sent over HTTP.
func (c *client) request(ctx context.Context, m *mcp.Message, text []byte) *http.Request {
	r, _ := http.NewRequestWithContext(ctx, http.MethodPost, "/", bytes.NewReader(text)) // nothing here can be invalid
	c.mu.Lock()
	if c.version != "" && (m == nil || m.Method != initialize) {
		r.Header.Set(versionHeader, c.version)
	}
	c.mu.Unlock()
	r.Header.Set("Accept", "application/json, "+eventStream)
	if m == nil {
		r.Method = http.MethodGet
		return r
	}
	r.Header.Set("Content-Type", "application/json")
	if version := m.Params.Object("_meta").Text(versionKey); version != "" {
		r.Header.Set(versionHeader, version)
	}
	var schema mcp.Object
	if tool := c.catalogue.Tool(m.Params.Text("name")); tool != nil {
		schema = tool.Definition.Object("inputSchema")
	}
	mcp.SetHeaders(r.Header, m, schema)
	return r
}

func (c *client) record() telemetry.Record {
	record := telemetry.Begin(telemetry.Call, netip.Addr{})
	record.Sandbox, record.Route = c.caller.Name(), c.server.route.Name()
	return record
}

func (c *client) log(record *telemetry.Record) {
	record.End()
	c.server.Service().Observe(record)
}

// refuse answers a line that does not get as far as the gate.
func (c *client) refuse(id any, refused *refusal.Error) {
	record := c.record()
	record.Refuse(refused)
	c.log(&record)
	c.write(errorAnswer(id, refused))
}

// A reply is the http.ResponseWriter that turns the gate's answer back into messages.
type reply struct {
	header http.Header
	emit   func(*mcp.Message)
	unread []byte
}

func (r *reply) Header() http.Header { return r.header }

func (r *reply) WriteHeader(int) {}

func (r *reply) Write(p []byte) (int, error) {
	r.unread = append(r.unread, p...)
	if strings.HasPrefix(r.header.Get("Content-Type"), eventStream) && bytes.HasSuffix(r.unread, []byte("\n\n")) {
		events := mcp.NewEventReader(bytes.NewReader(r.unread), int64(len(r.unread)))
		for event, err := events.Next(); err == nil; event, err = events.Next() {
			r.message(event.Data)
		}
		r.unread = nil
	}
	return len(p), nil
}

// finish passes on an answer in plain JSON.
func (r *reply) finish() { r.message(r.unread) }

func (r *reply) message(data []byte) {
	if m, err := mcp.ParseServer(data); err == nil {
		r.emit(m)
	}
}
