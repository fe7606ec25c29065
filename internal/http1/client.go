package http1

import (
	"errors"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/net/http/httpguts"
)

var (
	errNotReusable    = errors.New("http1: the connection is busy or spent")
	errInvalidRequest = errors.New("http1: invalid method, target, host, header or length in the request")
)

// ClientConn sends requests on one connection, one at a time. Between them it
// holds no buffer and no goroutine.
type ClientConn struct {
	conn  net.Conn
	ready atomic.Bool
	// drained is true once TLS is known to hold no bytes, which only a read could change.
	drained bool
}

// NewClientConn takes over conn, which is a *tls.Conn or plain.
func NewClientConn(conn net.Conn) *ClientConn {
	c := &ClientConn{conn: conn}
	c.ready.Store(true)
	return c
}

// RoundTrip sends req once, and adds no header but framing. The target is
// req.URL.Opaque, byte for byte, if that is set. As in net/http, a Body with a
// ContentLength of zero has an unknown length, and the Body is always closed.
//
// A small body is sent with the head, on the caller's goroutine, if it is known
// to be in memory: req.GetBody is set, or the Body has a method Arrived() bool
// that says so. Any other is uploaded while the answer is read.
//
// Interim answers go to httptrace's Got1xxResponse. A 101's Body is a
// net.Conn. No error quotes the origin.
func (c *ClientConn) RoundTrip(req *http.Request) (*http.Response, error) {
	target := req.URL.Opaque
	if target == "" {
		target = req.URL.RequestURI()
	}
	if err := c.claim(req, target); err != nil {
		if req.Body != nil {
			_ = req.Body.Close()
		}
		return nil, err
	}
	return newExchange(c, req).run(target)
}

func (c *ClientConn) claim(req *http.Request, target string) error {
	switch {
	case !validRequest(req, target):
		return errInvalidRequest
	case req.Context().Err() != nil:
		return req.Context().Err()
	case !c.ready.Swap(false):
		return errNotReusable
	default:
		return nil
	}
}

func validRequest(req *http.Request, target string) bool {
	return httpguts.ValidHeaderFieldName(req.Method) &&
		!strings.ContainsFunc(target, func(r rune) bool { return r <= ' ' || r == 0x7f }) &&
		req.Host != "" && httpguts.ValidHostHeader(req.Host) &&
		validFields(req.Header) &&
		(hasBody(req) || req.ContentLength <= 0)
}

func hasBody(req *http.Request) bool { return req.Body != nil && req.Body != http.NoBody }

// Reusable reports whether the last exchange ended cleanly, with nothing left unread.
func (c *ClientConn) Reusable() bool { return c.ready.Load() }

// Alive reports whether a reusable connection is still open and the origin has
// sent nothing unasked. It waits, for milliseconds, only if something arrived.
func (c *ClientConn) Alive() bool {
	if !c.ready.Load() {
		return false
	}
	alive := (c.drained || silentUntil(c.conn, expired)) && c.settled()
	c.ready.CompareAndSwap(true, alive)
	return alive
}

// settled lets TLS consume what is on the socket, since only it can tell a
// session ticket from data or close_notify.
func (c *ClientConn) settled() bool {
	for wait := time.Millisecond; ; wait *= 4 {
		silent, known := socketSilent(c.conn)
		if silent {
			return true
		}
		// On a busy machine the deadline can pass before the read starts, hence the retries.
		if wait > 64*time.Millisecond || !silentUntil(c.conn, time.Now().Add(wait)) {
			return false
		}
		if !known {
			return true
		}
	}
}

// Close closes the connection, failing any exchange in progress.
func (c *ClientConn) Close() error {
	c.ready.Store(false)
	return c.conn.Close()
}
