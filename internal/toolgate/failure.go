package toolgate

import (
	"context"
	"errors"
	"net/http"

	"github.com/postern-proxy/postern/internal/mcp"
	"github.com/postern-proxy/postern/internal/refusal"
)

// conclude tells the client of a failure in the shape that its SDK survives, or returns one that only HTTP can carry.
func (x *exchange) conclude(err error) error {
	err = blame(x.r.Context(), err)
	left := x.r.Context().Err() != nil && refusal.CodeOf(context.Cause(x.r.Context())) == ""
	if err == nil || errors.Is(err, errClientLeft) || left && x.message != nil {
		return err
	}
	if rejected, ok := errors.AsType[*rejection](err); ok && x.passes(rejected) {
		return x.passRejection(rejected)
	}
	refused := refusalIn(err)
	if protocol, ok := errors.AsType[*protocolError](err); ok {
		x.Record.Refuse(refused)
		return x.reply.message(protocol.status(x.link.stateless()), &mcp.Message{ID: x.message.ID, Error: rpcError(protocol.code, x.notice(refused, x.receipt))})
	}
	if x.message == nil || !x.message.IsRequest() {
		return &SendError{refused, x.receipt}
	}
	return x.reply.message(http.StatusOK, x.refusalOf(x.message.ID, x.message.Method, refused, x.receipt))
}

// refusalOf logs a refusal, and returns it as the response to a request.
func (x *exchange) refusalOf(id any, method string, refused *refusal.Error, receipt refusal.Receipt) *mcp.Message {
	x.Record.Refuse(refused)
	text := x.notice(refused, receipt)
	if method != methodCall {
		return &mcp.Message{ID: id, Error: rpcError(codeInternal, text)}
	}
	result := textResult(text)
	result["isError"], result.Object("_meta")[markRefusal] = true, string(refused.Code)
	if x.link.stateless() {
		result["resultType"] = "complete"
	}
	return &mcp.Message{ID: id, Result: result}
}

func (x *exchange) notice(refused *refusal.Error, receipt refusal.Receipt) string {
	return refusal.Notice{Refusal: refused, CallID: x.Record.ID.String(), Receipt: receipt}.Text()
}

// passes reports whether the client needs to see a rejection as it is: to sign
// in, to start a new session, or to try another revision.
func (x *exchange) passes(r *rejection) bool {
	switch {
	case r.deniesAccess():
		return !x.link.keyed
	case r.status/100 == 3:
		return false
	case x.message == nil || x.message.Method != methodCall:
		return true
	case r.status == http.StatusNotFound:
		return x.link.header.Get(headerSession) != ""
	}
	return r.status == http.StatusBadRequest && r.detail != nil
}

func (x *exchange) passRejection(r *rejection) error {
	x.reply.copyHeader(r.header, "Allow", "Retry-After")
	if !x.link.keyed {
		x.reply.copyHeader(r.header, "Www-Authenticate")
	}
	if r.detail == nil {
		x.reply.head(r.status)
		return nil
	}
	answer := &mcp.Message{Error: r.detail}
	if x.message != nil && x.message.IsRequest() {
		answer.ID = x.message.ID
	}
	return x.reply.message(r.status, answer)
}

// blame returns the refusal that ended ctx, if one did: it shows up as some other error in whatever was waiting.
func blame(ctx context.Context, err error) error {
	if cause := context.Cause(ctx); err != nil && !errors.Is(err, errClientLeft) && refusal.CodeOf(cause) != "" {
		return cause
	}
	return err
}

// refusalIn never uses a plain error's own text, which may quote the server.
func refusalIn(err error) *refusal.Error {
	if refused, ok := errors.AsType[*refusal.Error](err); ok {
		return refused
	}
	return errBrokeOff("the connection ended early or broke the protocol")
}
