package proxy

import (
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/dustin/go-humanize"
	"golang.org/x/net/http/httpguts"

	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/rules"
)

var errBadBody = &refusal.Error{Code: refusal.RequestMalformed, What: "the request body is cut short or badly framed"}

// upload is the request body under its limit. It may be read on another goroutine, even after the call has ended.
type upload struct {
	call    *call
	trailer http.Header
	sent    atomic.Int64
	broken  atomic.Pointer[refusal.Error]
	// closed is set once Postern itself stops reading, after which an error is not the sandbox's fault.
	closed atomic.Bool
}

func (u *upload) open(c *call) (io.ReadCloser, http.Header) {
	_ = http.NewResponseController(c.w).EnableFullDuplex()
	u.call = c
	// A trailer arrives after the call was decided, so just those that were announced and decide nothing pass.
	for name := range c.r.Trailer {
		if httpguts.ValidTrailerHeader(name) && c.grant.AllowsTrailer(name) {
			if u.trailer == nil {
				u.trailer = http.Header{}
			}
			u.trailer[name] = nil
		}
	}
	return u, u.trailer
}

func (u *upload) Read(p []byte) (int, error) {
	c := u.call
	n, err := c.r.Body.Read(p)
	if u.sent.Load()+int64(n) > c.grant.Limits().Request {
		return 0, u.fail(errRequestTooLarge(c.grant))
	}
	u.sent.Add(int64(n))
	c.watch.touch()
	switch {
	case errors.Is(err, io.EOF):
		for name := range u.trailer {
			u.trailer[name] = slices.DeleteFunc(c.r.Trailer[name], func(value string) bool {
				return c.grant.Credential() != nil && strings.Contains(value, "${")
			})
		}
	case err != nil:
		return n, u.fail(errBadBody)
	}
	return n, err
}

// Arrived lets the HTTP/1.1 engine send a body that is already here with its head, on the call's own goroutine.
func (u *upload) Arrived() bool {
	body, ok := u.call.r.Body.(interface{ Arrived() bool })
	return ok && body.Arrived()
}

func (u *upload) Close() error {
	u.closed.Store(true)
	return u.call.r.Body.Close()
}

func (u *upload) fail(err *refusal.Error) error {
	if !u.closed.Load() {
		u.broken.CompareAndSwap(nil, err)
	}
	return err
}

func (u *upload) tooLarge() bool {
	broken := u.broken.Load()
	return broken != nil && broken.Code == refusal.RequestTooLarge
}

func errRequestTooLarge(g *rules.Grant) *refusal.Error {
	return errTooLarge(refusal.RequestTooLarge, "request", g.Limits().Request)
}

func errResponseTooLarge(g *rules.Grant) *refusal.Error {
	return errTooLarge(refusal.ResponseTooLarge, "response", g.Limits().Response)
}

func errTooLarge(code refusal.Code, body string, limit int64) *refusal.Error {
	return &refusal.Error{
		Code: code,
		What: "the " + body + " body is larger than " + humanize.IBytes(uint64(limit)),
		Key:  "routes[].limits." + body,
	}
}
