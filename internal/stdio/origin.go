package stdio

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/postern-proxy/postern/internal/mcp"
	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/internal/toolgate"
	"github.com/postern-proxy/postern/rules"
)

const (
	initialize   = "initialize"
	subscribe    = "subscriptions/listen"
	cancellation = "notifications/cancelled"

	versionKey      = "io.modelcontextprotocol/protocolVersion"
	subscriptionKey = "io.modelcontextprotocol/subscriptionId"
	logLevelKey     = "io.modelcontextprotocol/logLevel"

	// cancelWait bounds the wait to tell a server that is not reading of a canceled call.
	cancelWait = 5 * time.Second
)

// An origin carries the gate's requests over a server's standard input and output.
type origin struct {
	lineLimit int64
	ownLimit  int64 // for a message on a listening stream
	outgoing  chan []byte
	listening *stream // the server's messages that belong to no call
	gone      context.Context
	setGone   context.CancelCauseFunc

	mu     sync.Mutex
	lastID int
	// calls go by ids of the origin's own, never used twice, so a late answer cannot pass for another call's.
	calls map[json.Number]*call
}

// A call is a request that awaits its answer.
type call struct {
	*stream
	id     any // the gate's
	method string
	meta   mcp.Object
	limit  int64
	used   int64
}

func newOrigin(input io.Writer, route *rules.Route) *origin {
	o := &origin{
		lineLimit: largest(route).Response, ownLimit: route.Limits().Response,
		outgoing: make(chan []byte), listening: newStream(), calls: map[json.Number]*call{},
	}
	o.gone, o.setGone = context.WithCancelCause(context.Background())
	go func() { // one writer, so that a call which gives up leaves no half of a line
		for {
			select {
			case line := <-o.outgoing:
				if _, err := input.Write(line); err != nil {
					o.end(errEnded)
				}
			case <-o.gone.Done():
				return
			}
		}
	}()
	return o
}

// Send implements toolgate.Origin.
func (o *origin) Send(ctx context.Context, r toolgate.Request) (*http.Response, error) {
	switch r.Method {
	case http.MethodPost:
		return o.post(ctx, r)
	case http.MethodGet:
		ctx, cancel := context.WithCancel(ctx)
		return events(body{ctx, cancel, o.listening}), nil
	}
	return empty(http.StatusMethodNotAllowed), nil // the process is the session
}

func (o *origin) post(ctx context.Context, r toolgate.Request) (*http.Response, error) {
	if int64(len(r.Body)) > r.Limits.Request {
		return nil, errRequestTooLarge
	}
	m, err := mcp.ParseServer(r.Body)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, r.Limits.Timeout, &refusal.Error{
		Code: refusal.DeadlineExceeded, What: "the server did not answer within " + r.Limits.Timeout.String(), Key: "servers[].limits.timeout",
	})
	if !m.IsRequest() {
		defer cancel()
		if err := o.write(ctx, m); err != nil {
			return nil, err
		}
		return empty(http.StatusAccepted), nil
	}
	c := &call{stream: newStream(), id: m.ID, method: m.Method, meta: m.Params.Object("_meta"), limit: r.Limits.Response}
	id := o.register(c)
	m.ID = id
	if err = o.write(ctx, m); err != nil {
		o.forget(id)
	} else {
		context.AfterFunc(ctx, func() { o.abandon(id) })
		err = c.await(ctx)
	}
	if err != nil {
		cancel()
		return nil, err
	}
	return events(body{ctx, cancel, c.stream}), nil
}

func (o *origin) write(ctx context.Context, m *mcp.Message) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	select {
	case o.outgoing <- append(m.Append(nil), '\n'):
		return context.Cause(o.gone)
	case <-o.gone.Done():
		return context.Cause(o.gone)
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (o *origin) register(c *call) json.Number {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.lastID++
	id := json.Number(strconv.Itoa(o.lastID))
	o.calls[id] = c
	return id
}

func (o *origin) forget(id json.Number) *call {
	o.mu.Lock()
	defer o.mu.Unlock()
	defer delete(o.calls, id)
	return o.calls[id]
}

// abandon tells the server to stop work on a call, unless it has answered.
func (o *origin) abandon(id json.Number) {
	if c := o.forget(id); c != nil && c.method != initialize {
		ctx, cancel := context.WithTimeout(context.Background(), cancelWait)
		defer cancel()
		_ = o.write(ctx, &mcp.Message{Method: cancellation, Params: mcp.Object{"requestId": id}})
	}
}

func events(b body) *http.Response {
	return &http.Response{StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {eventStream}}, Body: b, ContentLength: -1}
}

func empty(status int) *http.Response {
	return &http.Response{StatusCode: status, Header: http.Header{}, Body: http.NoBody}
}
