package toolgate

import (
	"context"
	"errors"
	"io"
	"net/http"

	"github.com/postern-proxy/postern/internal/mcp"
	"github.com/postern-proxy/postern/internal/refusal"
)

// forward sends the client's request, and relays what comes back within the call's timeout.
func (x *exchange) forward(r Request) error {
	ctx, cancel := x.timed(r.Limits.Timeout)
	defer cancel()
	in, err := x.open(ctx, r, r.Limits.Response)
	if err != nil {
		return blame(ctx, err)
	}
	return blame(ctx, x.relay(in))
}

// listen is forward for a stream that stays open for as long as both ends like.
func (x *exchange) listen(r Request) error {
	x.Policy = nil // the stream can outlast many reloads
	ctx, release := x.listenContext()
	defer release()
	in, err := x.open(ctx, r, x.route.Limits().Response)
	if err != nil {
		return blame(ctx, err)
	}
	in.patience = x.route.Limits().Timeout
	defer in.stopClock()
	if in.events != nil {
		x.reply.beginEvents() // the first may be hours away
	} else if x.message == nil {
		in.close()
		return &rejection{status: http.StatusMethodNotAllowed}
	}
	return blame(ctx, x.relay(in))
}

// notify sends what has no answer but a status. No body comes back.
func (x *exchange) notify(r Request) error {
	x.receipt = refusal.MaybeReceived
	status, err := x.link.tell(x.r.Context(), r)
	if err != nil {
		return x.noteReceipt(err)
	}
	x.reply.head(status)
	return nil
}

func (x *exchange) open(ctx context.Context, r Request, maxMessage int64) (*incoming, error) {
	x.receipt = refusal.MaybeReceived
	in, err := x.link.open(ctx, r, maxMessage)
	if err != nil {
		return nil, x.noteReceipt(err)
	}
	x.receipt = refusal.Received
	x.reply.copyHeader(in.response.Header, headerSession, headerVersion)
	return in, nil
}

func (x *exchange) noteReceipt(err error) error {
	if failed, ok := errors.AsType[*SendError](err); ok {
		x.receipt = failed.Receipt
	} else if _, ok := errors.AsType[*rejection](err); ok {
		x.receipt = refusal.Received
	}
	return err
}

// relay passes on a server's messages as they come, up to the answer to the client's request.
func (x *exchange) relay(in *incoming) error {
	defer in.close()
	if in.events != nil {
		in.events.OnComment = x.reply.keepAlive
	}
	resumable := false
	for {
		event, m, err := in.next()
		if errors.Is(err, io.EOF) {
			if x.message == nil || resumable || x.message.Method == methodListen && x.reply.streaming {
				return nil
			}
			return errNoAnswer()
		} else if err != nil {
			return err
		}
		if x.message != nil && answers(m, x.message.ID) {
			return x.relayAnswer(in, event, m)
		}
		if in.events == nil {
			return errNoAnswer()
		}
		if x.message != nil && event.ID != "" && !resumable && !x.link.stateless() {
			if err := x.expect(awaitedSpace, x.message, x.Record.Tool); err != nil {
				return err
			}
			resumable = true
		}
		if m, err = x.screen(in, m); err != nil {
			return err
		}
		if err := x.reply.event(event, m); err != nil {
			return err
		}
	}
}

func (x *exchange) relayAnswer(in *incoming, event mcp.Event, m *mcp.Message) (err error) {
	m.ID = x.message.ID
	if err := x.filterResult(x.message.Method, m.Result); err != nil {
		return err
	}
	if x.sent != nil {
		if err := x.noteAnswer(m); err != nil {
			return err
		}
	}
	if in.events == nil {
		return x.reply.message(http.StatusOK, m)
	}
	if err = x.reply.event(event, m); err == nil {
		in.finish()
	}
	return err
}

// screen returns what the client may see of a message other than its answer, or nil.
func (x *exchange) screen(in *incoming, m *mcp.Message) (*mcp.Message, error) {
	if m == nil {
		return nil, nil
	}
	dropMarks(m.Params)
	switch policy := x.route.MCP(); {
	case m.IsNotification() && serverMayNotify(policy, m.Method):
		return m, nil
	case m.IsRequest() && serverMayAsk(policy, m.Method):
		return m, x.expect(askedSpace, m, "")
	case m.IsRequest():
		in.decline(m, x.route.Limits())
	case m.IsResponse() && x.message == nil:
		return x.screenLateAnswer(m)
	}
	return nil, nil
}
