package toolgate

import (
	"fmt"
	"net/http"
	"strconv"
	"time"

	"github.com/postern-proxy/postern/internal/mcp"
	"github.com/postern-proxy/postern/internal/refusal"
)

// JSON-RPC's and MCP's error codes.
const (
	codeHeaderMismatch = -32020
	codeMethodNotFound = -32601
	codeInternal       = -32603
)

func rpcError(code int, text string) mcp.Object { return mcp.Object{"code": code, "message": text} }

// protocolError is a refusal for which MCP prescribes an error code.
type protocolError struct {
	refusal *refusal.Error
	code    int
}

func (e *protocolError) Error() string { return e.refusal.Error() }

func (e *protocolError) Unwrap() error { return e.refusal }

func (e *protocolError) status(stateless bool) int {
	switch {
	case e.code == codeHeaderMismatch:
		return http.StatusBadRequest
	case stateless:
		return http.StatusNotFound
	}
	return http.StatusOK // to an older client, 404 means that its session is over
}

// rejection is a server's no: a failing status, or an error in answer to the gate's own request.
type rejection struct {
	status int
	header http.Header
	detail mcp.Object // the JSON-RPC error, if there was one
}

func (r *rejection) deniesAccess() bool {
	return r.status == http.StatusUnauthorized || r.status == http.StatusForbidden
}

func (r *rejection) Error() string { return r.Unwrap().Error() }

// Unwrap gives the refusal that stands in for a rejection which is not passed on.
func (r *rejection) Unwrap() error {
	what := "the server answered with status " + strconv.Itoa(r.status)
	switch {
	case r.deniesAccess():
		return &refusal.Error{Code: refusal.CredentialUnavailable, What: what + ", so it does not accept the route's credential", Key: "routes[].credential", Cause: "the server refused the credential"}
	case r.status/100 == 3:
		return &refusal.Error{Code: refusal.RedirectNotAllowed, What: "the MCP endpoint redirected, and the gate follows no redirect", Key: "routes[].paths"}
	case r.status == http.StatusTooManyRequests:
		return &refusal.Error{Code: refusal.RateLimited, What: what, Cause: "the server's own rate limit"}
	case r.status == http.StatusOK:
		return errBrokeOff("the server answered the gate's own request with an error")
	}
	return &refusal.Error{Code: refusal.OriginBrokeOff, What: what, Cause: "the server answered with a failing status"}
}

func errHeaderMismatch(err error) error {
	return &protocolError{errMalformed("the headers disagree with the body: " + err.Error()), codeHeaderMismatch}
}

func errMalformed(what string) *refusal.Error {
	return &refusal.Error{Code: refusal.RequestMalformed, What: what}
}

func errNotAllowed(what, key string) *refusal.Error {
	return &refusal.Error{Code: refusal.RequestNotAllowed, What: what, Key: key}
}

func errArguments(what string) error {
	return &refusal.Error{Code: refusal.ArgumentsInvalid, What: what}
}

func errStale() error {
	return &refusal.Error{Code: refusal.SchemaStale, What: "the server no longer offers this tool as it was reviewed; an operator can look with `postern tools diff`"}
}

func errDeadline(timeout time.Duration) error {
	return &refusal.Error{Code: refusal.DeadlineExceeded, What: "the call took longer than " + timeout.String(), Key: "routes[].limits.timeout"}
}

func errRequestTooLarge(limit int64) error {
	return &refusal.Error{Code: refusal.RequestTooLarge, What: fmt.Sprintf("the message is larger than %d bytes", limit), Key: "routes[].limits.request"}
}

func errResponseTooLarge(limit int64) error {
	return &refusal.Error{Code: refusal.ResponseTooLarge, What: fmt.Sprintf("the server's message is larger than %d bytes", limit), Key: "routes[].limits.response"}
}

// errBrokeOff takes a fixed phrase, since it goes to the log too.
func errBrokeOff(why string) *refusal.Error {
	return &refusal.Error{Code: refusal.OriginBrokeOff, What: why, Cause: why}
}

func errNoAnswer() error { return errBrokeOff("the server ended its reply without an answer") }
