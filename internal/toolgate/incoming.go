package toolgate

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/postern-proxy/postern/internal/budget"
	"github.com/postern-proxy/postern/internal/mcp"
	"github.com/postern-proxy/postern/rules"
)

const (
	// linger is how long a server gets to end a stream after its answer, which saves the connection.
	linger = 20 * time.Millisecond
	// maxDeclined bounds the requests on one stream that the gate answers itself. Each costs a credential.
	maxDeclined = 16
)

// incoming reads a server's answer, JSON or an event stream, a message at a time.
type incoming struct {
	ctx        context.Context
	cancel     context.CancelFunc
	link       *link
	response   *http.Response
	events     *mcp.EventReader // nil for JSON
	maxMessage int64
	size       int64  // of the messages so far
	lastEvent  string // where the stream could be resumed
	awaited    string // the id of the gate's own request
	declined   int
	base       int // what the link's room held before, such as the earlier pages of a list
	// patience, on a stream with no deadline, is how long one large message may keep its room.
	patience time.Duration
	overdue  *time.Timer
}

func newIncoming(ctx context.Context, cancel context.CancelFunc, l *link, response *http.Response, maxMessage int64) *incoming {
	in := &incoming{ctx: ctx, cancel: cancel, link: l, response: response, maxMessage: maxMessage, base: l.room.Size()}
	if kind, _, _ := strings.Cut(response.Header.Get("Content-Type"), ";"); strings.EqualFold(strings.TrimSpace(kind), typeEvents) {
		in.events = mcp.NewEventReader(response.Body, maxMessage)
		in.events.Hold = func(size int) error { return in.hold(mcp.TextWeight(size)) }
	}
	return in
}

// hold waits for room for the message at hand. The last one keeps its room until the link's owner releases it.
func (in *incoming) hold(weight int) error {
	if weight < budget.Small {
		in.stopClock()
	} else if in.patience > 0 && in.overdue == nil {
		in.overdue = time.AfterFunc(in.patience, in.cancel)
	}
	return in.link.room.Await(in.ctx, in.base+weight)
}

func (in *incoming) stopClock() {
	if in.overdue != nil {
		in.overdue.Stop()
		in.overdue = nil
	}
}

// next returns an event, with no message if it only marks a place in the stream. A clean end is io.EOF.
func (in *incoming) next() (mcp.Event, *mcp.Message, error) {
	event, err := in.read()
	if err != nil {
		return event, nil, err
	}
	in.size += int64(len(event.Data))
	if in.awaited != "" { // a listening stream would keep it for good
		in.lastEvent = cmp.Or(event.ID, in.lastEvent)
	}
	place := mcp.Event{ID: event.ID, Retry: event.Retry}
	if len(bytes.TrimSpace(event.Data)) == 0 || event.Name != "" && event.Name != "message" {
		return place, nil, nil
	}
	m, err := in.parse(event.Data)
	if err != nil {
		return place, nil, err
	}
	if m.Method == toolsChanged && in.link.changed != nil {
		in.link.changed()
	}
	return place, m, nil
}

func (in *incoming) parse(data []byte) (*mcp.Message, error) {
	if in.link.listing != nil && in.awaited != "" {
		in.link.listing.streamed = in.events != nil
		return in.link.listing.parse(data, in.awaited, in.parseAfresh)
	}
	return in.parseAfresh(data)
}

func (in *incoming) parseAfresh(data []byte) (*mcp.Message, error) {
	// An event's other fields may outweigh its data.
	if err := in.hold(max(mcp.Weight(data), in.link.room.Size()-in.base)); err != nil {
		return nil, err
	}
	m, err := mcp.ParseServer(data)
	if err != nil {
		return nil, errBrokeOff("the server's message is not strict JSON-RPC")
	}
	return m, nil
}

func (in *incoming) read() (event mcp.Event, err error) {
	if in.events != nil {
		event, err = in.events.Next()
		if errors.Is(err, mcp.ErrEventTooLarge) {
			err = errResponseTooLarge(in.maxMessage)
		}
		return event, err
	}
	event.Data, err = readWhole(in.response.Body, in.maxMessage, in.hold)
	switch {
	case int64(len(event.Data)) > in.maxMessage:
		return event, errResponseTooLarge(in.maxMessage)
	case err == nil && len(event.Data) == 0:
		return event, io.EOF
	}
	return event, err
}

// decline answers a server's request that no client will see, so that the server does not wait for it.
func (in *incoming) decline(request *mcp.Message, limits rules.Limits) {
	if in.declined++; in.declined > maxDeclined {
		return
	}
	answer := &mcp.Message{ID: request.ID, Error: rpcError(codeMethodNotFound, "the client does not take this request")}
	if request.Method == "ping" {
		answer.Result, answer.Error = mcp.Object{}, nil
	}
	_, _ = in.link.tell(in.ctx, in.link.post(answer, nil, limits)) // the stream shows whether the server goes on
}

// finish closes an answer that has given all that was wanted of it.
func (in *incoming) finish() {
	timer := time.AfterFunc(linger, in.close)
	_, _ = io.Copy(io.Discard, in.response.Body)
	timer.Stop()
	in.close()
}

func (in *incoming) close() {
	in.cancel()
	_ = in.response.Body.Close()
}

// answers reports whether m is the response to the request with an id. An error may name no request.
func answers(m *mcp.Message, id any) bool {
	return m != nil && m.IsResponse() && (m.ID == id || m.ID == nil && m.Error != nil)
}
