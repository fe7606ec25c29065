package toolgate

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"net/http"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/postern-proxy/postern/internal/budget"
	"github.com/postern-proxy/postern/internal/mcp"
	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/internal/store"
)

// exchange is one request from a client, and all that the gate does about it.
type exchange struct {
	Call
	*server
	gate    *Gate
	store   store.Store
	r       *http.Request
	kept    *budget.Lease // for the client's message, and a held write's preview
	link    link
	reply   reply
	message *mcp.Message // nil for GET and DELETE
	sent    *write       // nil unless the call is a write that was let through
	arrived time.Time
	// began is when the call's timeout started. A wait for a person moves it on.
	began   time.Time
	receipt refusal.Receipt
	// lent counts the shared listings that use this call's Origin, which must outlast them.
	lent sync.WaitGroup
}

func newExchange(g *Gate, s *server, w http.ResponseWriter, r *http.Request, c Call) *exchange {
	keyed, now, caller := c.Grant.Displaces("Authorization"), time.Now(), c.Grant.Caller().ID()
	return &exchange{
		Call: c, server: s, gate: g, store: g.store, r: r, kept: g.calls.Lease(caller), arrived: now, began: now,
		link:  link{origin: c.Origin, header: upstreamHeader(r.Header, keyed), keyed: keyed, changed: s.listings.drop, room: g.answers.Lease(caller)},
		reply: reply{w: w, record: c.Record, patience: s.route.Limits().Timeout},
	}
}

func (x *exchange) serve() error {
	switch x.r.Method {
	case http.MethodPost:
		return x.post()
	case http.MethodGet:
		return x.listen(x.link.listening(x.r.Header.Get(headerLastEvent), unbounded))
	case http.MethodDelete:
		return x.notify(x.link.bodiless(http.MethodDelete, x.route.Limits()))
	}
	return errNotAllowed("an MCP endpoint takes POST, GET and DELETE", "")
}

func (x *exchange) post() (err error) {
	if x.message, err = x.readMessage(); err != nil {
		return err
	}
	m, limits := x.message, x.route.Limits()
	if err := mcp.CheckHeaders(x.r.Header, m); err != nil {
		return errHeaderMismatch(err)
	}
	if m.Method != methodCall && x.Record.RequestBytes > limits.Request {
		return errRequestTooLarge(limits.Request)
	}
	if m.IsResponse() {
		return x.passResponse()
	}
	if err := admit(x.route.MCP(), m); err != nil {
		return err
	}
	x.link.meta = identity(m)
	if m.Method == methodCancel {
		if err := x.noteCancellation(); err != nil {
			return err
		}
	}
	switch {
	case m.IsNotification():
		return x.notify(x.link.post(m, nil, limits))
	case m.Method == methodCall:
		return x.callTool()
	case m.Method == methodList:
		return x.listTools()
	case m.Method == methodListen:
		return x.listen(x.link.post(m, nil, unbounded))
	}
	return x.forward(x.link.post(m, nil, limits))
}

func (x *exchange) readMessage() (*mcp.Message, error) {
	if coding := x.r.Header["Content-Encoding"]; len(coding) > 1 || len(coding) == 1 && !strings.EqualFold(coding[0], "identity") {
		return nil, errMalformed("an MCP message must not be encoded")
	}
	for _, name := range passedHeaders {
		if len(x.r.Header[name]) > 1 {
			return nil, errMalformed("the " + name + " header is repeated")
		}
	}
	body, err := x.readBody()
	if err != nil {
		return nil, err
	}
	if err := x.keep(mcp.Weight(body)); err != nil {
		return nil, err
	}
	m, err := mcp.ParseClient(body)
	if err != nil {
		return nil, errMalformed("the body is not one strict JSON-RPC message: " + err.Error())
	}
	return m, nil
}

func (x *exchange) readBody() ([]byte, error) {
	if x.r.ContentLength > x.maxRequest {
		return nil, errRequestTooLarge(x.maxRequest)
	}
	client, timeout := http.NewResponseController(x.reply.w), x.route.Limits().Timeout
	_ = client.SetReadDeadline(x.began.Add(timeout))
	body, err := readWhole(x.r.Body, x.maxRequest, x.keep)
	x.Record.RequestBytes = int64(len(body))
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		return nil, errDeadline(timeout)
	case refusal.CodeOf(err) == refusal.RateLimited:
		return nil, err
	case err != nil:
		return nil, errMalformed("the request body is cut short or badly framed")
	case x.Record.RequestBytes > x.maxRequest:
		return nil, errRequestTooLarge(x.maxRequest)
	}
	_ = client.SetReadDeadline(time.Time{})
	return body, nil
}

// timed gives one step what is left of the call's timeout.
func (x *exchange) timed(timeout time.Duration) (context.Context, context.CancelFunc) {
	return context.WithDeadlineCause(x.r.Context(), x.began.Add(timeout), errDeadline(timeout))
}

// digest binds a name to this caller, route and MCP session.
func (x *exchange) digest(name string) string {
	sum := sha256.Sum256(mcp.Append(nil, []string{x.Grant.Caller().ID(), x.route.Name(), x.link.header.Get(headerSession), name}))
	return hex.EncodeToString(sum[:])
}

func (x *exchange) shelf(space *store.Space) store.Shelf {
	return store.Shelf{Space: space, Owner: x.Grant.Caller().ID()}
}

// answer gives the client a result of the gate's own.
func (x *exchange) answer(result mcp.Object) error {
	if x.link.stateless() {
		result["resultType"] = "complete"
	}
	return x.reply.message(http.StatusOK, &mcp.Message{ID: x.message.ID, Result: result})
}
