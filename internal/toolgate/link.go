package toolgate

import (
	"context"
	"math"
	"net/http"

	"github.com/postern-proxy/postern/internal/budget"
	"github.com/postern-proxy/postern/internal/mcp"
	"github.com/postern-proxy/postern/rules"
)

const (
	headerSession   = "Mcp-Session-Id"
	headerVersion   = "Mcp-Protocol-Version"
	headerLastEvent = "Last-Event-Id"

	typeJSON   = "application/json"
	typeEvents = "text/event-stream"

	// firstStateless is the first revision with no initialize and no session. Revisions sort as text.
	firstStateless = "2026-07-28"
)

// passedHeaders are all of a client's headers that a server sees. It needs Origin to refuse a rebound browser.
var passedHeaders = []string{"Authorization", "Origin", "User-Agent", headerSession, headerVersion}

// unbounded are the limits of a listening stream, whose messages are capped one by one.
var unbounded = rules.Limits{Timeout: math.MaxInt64 / 2, Request: math.MaxInt64 / 2, Response: math.MaxInt64 / 2}

func upstreamHeader(from http.Header, keyed bool) http.Header {
	h := http.Header{}
	for _, name := range passedHeaders {
		if value := from.Get(name); value != "" && (!keyed || name != "Authorization") {
			h[name] = []string{value}
		}
	}
	return h
}

// link is the way to a server as one client.
type link struct {
	origin  Origin
	header  http.Header
	meta    mcp.Object    // what a stateless client says of itself
	keyed   bool          // Postern holds the credential
	writes  bool          // every request carries the write credential
	changed func()        // called when the server announces that its tools changed
	room    *budget.Lease // for the server's messages
	listing *listReader   // set in a copy that only lists tools
}

func (l *link) stateless() bool {
	return max(l.header.Get(headerVersion), l.meta.Text(metaVersion)) >= firstStateless
}

func (l *link) bodiless(method string, limits rules.Limits) Request {
	h := l.header.Clone()
	h["Accept"] = []string{typeJSON + ", " + typeEvents}
	return Request{Method: method, Header: h, Read: !l.writes, Limits: limits}
}

func (l *link) post(m *mcp.Message, inputSchema mcp.Object, limits rules.Limits) Request {
	r := l.bodiless(http.MethodPost, limits)
	r.Header["Content-Type"], r.Body = []string{typeJSON}, m.Append(nil)
	mcp.SetHeaders(r.Header, m, inputSchema)
	return r
}

// listening asks for the server's own stream, or for the rest of the one that had lastEvent.
func (l *link) listening(lastEvent string, limits rules.Limits) Request {
	r := l.bodiless(http.MethodGet, limits)
	r.Header.Set("Accept", typeEvents)
	if lastEvent != "" {
		r.Header.Set(headerLastEvent, lastEvent)
	}
	return r
}

// open sends a request, and returns the answer unless its status is a failure. The caller closes it.
func (l *link) open(ctx context.Context, r Request, maxMessage int64) (*incoming, error) {
	ctx, cancel := context.WithCancel(ctx)
	response, err := l.origin.Send(ctx, r) // incoming closes it
	if err != nil {
		cancel()
		return nil, err
	}
	in := newIncoming(ctx, cancel, l, response, maxMessage)
	if response.StatusCode/100 == 2 {
		return in, nil
	}
	defer in.close()
	rejected := &rejection{status: response.StatusCode, header: response.Header}
	if _, m, err := in.next(); err == nil && m != nil {
		rejected.detail = m.Error
	}
	return nil, rejected
}

// tell sends a request that has no answer but its status.
func (l *link) tell(ctx context.Context, r Request) (status int, err error) {
	in, err := l.open(ctx, r, r.Limits.Response)
	if err != nil {
		return 0, err
	}
	in.finish()
	return in.response.StatusCode, nil
}
