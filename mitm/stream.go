package mitm

import (
	"context"
	"crypto/tls"
	"errors"
	"net/http"
	"os"
	"time"

	"github.com/postern-proxy/postern/internal/refusal"
)

const (
	// greetingTimeout covers the first byte and the handshake together.
	greetingTimeout = 10 * time.Second
	// tlsHandshakeRecord starts every TLS connection and no HTTP request.
	tlsHandshakeRecord = 0x16
)

var errSilent = &refusal.Error{
	Code: refusal.DeadlineExceeded, What: "nothing was sent",
	Cause: "the client sent nothing in time; it may speak a protocol other than HTTP",
}

// awaitGreeting starts the clock that greet stops. It fails only on a closed socket, as the next read will.
func (c *conn) awaitGreeting() { _ = c.SetDeadline(time.Now().Add(greetingTimeout)) }

// serveStream serves what the client meant for an origin: the inside of a tunnel, or a transparent connection.
func (s *Server) serveStream(c *conn) {
	stop := context.AfterFunc(s.drain, func() { _ = c.Close() })
	secure, err := s.greet(c)
	stop()

	from := c.from
	call := func(w http.ResponseWriter, r *http.Request) { s.serveCall(w, r, c, from) }
	switch {
	case err != nil:
		if dropped, ok := errors.AsType[*refusal.Error](err); ok && s.drain.Err() == nil {
			s.handler.Dropped(from, dropped)
		}
		_ = c.Close()
	case secure == nil:
		s.serveHTTP1(c, from, call)
	case secure.ConnectionState().NegotiatedProtocol == protoHTTP2:
		c.Coalesce()
		c.handedOver.Store(true)
		s.h2.serve(secure)
	default:
		// The handshake grew this goroutine's stack, which an idle connection would keep.
		go s.serveHTTP1(secure, from, call)
	}
}

// greet tells TLS from plain HTTP, for which it returns nil, and completes the
// handshake. An error is a refusal if it is worth a log line.
func (s *Server) greet(c *conn) (*tls.Conn, error) {
	first, err := c.peek()
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return nil, errSilent
	}
	if err != nil {
		return nil, err
	}
	c.from.TLS = first == tlsHandshakeRecord
	if c.from.Connect.Host.IsValid() {
		c.from.Connect.TLS = c.from.TLS
	}
	var secure *tls.Conn
	if c.from.TLS {
		secure = tls.Server(c, s.tls)
		if err := secure.Handshake(); err != nil { // bounded by the deadline
			return nil, explainHandshake(err)
		}
	}
	return secure, c.SetDeadline(time.Time{})
}

// growStack gives a new goroutine the stack that a handshake needs. Left to
// itself, the runtime doubles it several times, each with more frames to move.
//
//go:noinline
func growStack() byte {
	var frame [12 << 10]byte
	return firstOf(frame[:])
}

//go:noinline
func firstOf(frame []byte) byte { return frame[0] }
