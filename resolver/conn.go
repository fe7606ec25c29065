package resolver

import (
	"errors"
	"net/http"
	"strings"

	"github.com/postern-proxy/postern/rules"
)

var errSpent = errors.New("resolver: a Conn carries one request, before its release")

// Conn is one call's use of a connection to an origin. It is not safe for
// concurrent use.
type Conn struct {
	grant  *rules.Grant
	bucket *bucket
	link   *link // nil after Release
	reused bool
	sent   bool
	spoilt bool // the connection must take no other call
}

// Reused reports whether the connection was opened for an earlier call, in
// which case the origin may have closed it just as the request went out.
func (c *Conn) Reused() bool { return c.reused }

// RoundTrip sends req once, adding no header but framing. The target is
// req.URL.Opaque byte for byte, if that is set, and the host is req.Host. Give a
// request with no body a nil Body or http.NoBody. Transport errors are returned
// as they are and may quote the target or the origin: do not show or log them.
func (c *Conn) RoundTrip(req *http.Request) (*http.Response, error) {
	if c.link == nil || c.sent {
		return nil, errSpent
	}
	if err := c.grant.Check(); err != nil {
		return nil, err
	}
	if bodyMayBeIgnored(req) {
		if err := c.isolate(req); err != nil {
			return nil, err
		}
	}
	c.sent = true
	if c.link.h2 != nil {
		return c.link.h2.RoundTrip(forHTTP2(req))
	}
	resp, err := c.link.h1.RoundTrip(req)
	if err != nil || resp.StatusCode == http.StatusSwitchingProtocols || len(req.Header["Upgrade"]) > 0 {
		c.spoilt = true
	}
	return resp, err
}

// bodyMayBeIgnored reports whether an origin might read req's body as the start
// of another request, which would then swallow the next call's credential.
func bodyMayBeIgnored(req *http.Request) bool {
	return req.Body != nil && req.Body != http.NoBody &&
		(req.Method == "" || strings.EqualFold(req.Method, http.MethodGet) || strings.EqualFold(req.Method, http.MethodHead))
}

// isolate makes this call the last on its connection. Calls that already share
// it could be sent later than this one, so then it moves to a new connection.
func (c *Conn) isolate(req *http.Request) error {
	if c.bucket.retireIfAlone(c.link) {
		return nil
	}
	own, err := c.bucket.pool.open(req.Context(), c.grant, true)
	if err != nil {
		return err
	}
	own.retired = true
	c.bucket.giveBack(c.link, true)
	c.link, c.reused = own, false
	return nil
}

// Release ends the call, and pools the connection if that is safe. Call it
// last: after the response's body was closed, or if nothing was sent.
func (c *Conn) Release() {
	l := c.link
	if l == nil {
		return
	}
	c.link = nil
	c.bucket.giveBack(l, !c.spoilt && (l.h1 == nil || !c.sent || l.h1.Reusable()))
	c.bucket.leave()
}
