package mitm

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"runtime/debug"
	"time"

	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/rules"
)

// A Tunneler is a Handler that carries some connections as raw bytes, without terminating TLS.
type Tunneler interface {
	// TunnelsOn says whether connections to a port are worth offering to ServeTunnel.
	TunnelsOn(port uint16) bool
	// ServeTunnel returns false, having touched nothing, to have the connection
	// served as usual. Otherwise it refuses on w, or calls accept and uses the
	// Stream until it returns. It may panic with http.ErrAbortHandler to cut.
	//
	// r is the CONNECT, with a context that ends only at shutdown. A transparent
	// connection has an empty one, and a w that leads nowhere. It is offered
	// before its first byte, and again if it then sends a TLS server name.
	ServeTunnel(w http.ResponseWriter, r *http.Request, from *rules.Arrival, accept func() (*Stream, error)) bool
}

// Stream is the sandbox's end of a raw tunnel. One goroutine may read while another writes.
type Stream struct{ conn *conn }

// stream has the connection end in a reset, even if Postern is killed, until endStream says that all went well.
func (c *conn) stream() *Stream {
	_ = c.SetLinger(0)
	return &Stream{c}
}

func (c *conn) endStream() {
	_ = c.SetLinger(-1)
	c.finish()
}

func (s *Stream) Read(p []byte) (int, error)  { return s.conn.Read(p) }
func (s *Stream) Write(p []byte) (int, error) { return s.conn.Write(p) }

// CloseWrite tells the sandbox that the origin has no more to say.
func (s *Stream) CloseWrite() error { return s.conn.CloseWrite() }

// Reset ends the connection in a way that cannot pass for a clean end.
func (s *Stream) Reset() { s.conn.reset() }

// ServerName waits for the sandbox's first bytes and leaves them unread. It
// returns "" unless they are a ClientHello with a name, and a refusal if they
// start like TLS but are no ClientHello.
func (s *Stream) ServerName() (string, error) { return s.conn.peekServerName() }

// tlsAlertRecord matters because servers skip a warning that comes before the ClientHello.
const tlsAlertRecord = 0x15

var (
	errHelloRead = errors.New("the ClientHello has been read")
	errBadHello  = &refusal.Error{
		Code: refusal.RequestMalformed, What: "the TLS handshake is malformed",
		Cause: "the tunnel starts like TLS, but with no readable ClientHello",
	}
)

func (c *conn) peekServerName() (name string, err error) {
	first, err := c.peek()
	if err != nil || first != tlsHandshakeRecord && first != tlsAlertRecord {
		return "", err
	}
	tape := &recorder{Conn: c}
	err = tls.Server(tape, &tls.Config{ // ends with the connection
		GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			name = hello.ServerName
			return nil, errHelloRead
		},
	}).Handshake()
	c.unread = append(tape.read.Bytes(), c.unread...)
	switch {
	case errors.Is(err, errHelloRead):
		return name, nil
	case tape.failed:
		return "", io.ErrUnexpectedEOF
	default:
		return "", errBadHello
	}
}

// A recorder keeps what crypto/tls reads, which that bounds, and drops what it writes.
type recorder struct {
	net.Conn
	read   bytes.Buffer
	failed bool
}

func (r *recorder) Read(p []byte) (int, error) {
	n, err := r.Conn.Read(p)
	r.read.Write(p[:n])
	r.failed = err != nil
	return n, err
}

func (*recorder) Write(p []byte) (int, error) { return len(p), nil }

func (s *Server) tunnelsOn(port uint16) bool { return s.tunneler != nil && s.tunneler.TunnelsOn(port) }

// offerConnect reports whether the Tunneler took a CONNECT, which is answered only when that accepts or refuses it.
func (s *Server) offerConnect(w *tunnelWriter, r *http.Request) bool {
	w.Header().Set("Connection", "close") // after a refusal, what follows was meant for the tunnel
	if err := s.conns.take(w.conn.share); err != nil {
		s.handler.Refuse(w.ResponseWriter, w.inside, err)
		return true
	}
	defer s.conns.give(w.conn.share)
	// The request's own context ends when the client half-closes.
	return s.tunneler.ServeTunnel(w.ResponseWriter, r.WithContext(s.life), w.inside, func() (*Stream, error) {
		if s.door.ServeHTTP(w, r); !w.open {
			return nil, net.ErrClosed
		}
		w.raw = true
		return w.conn.stream(), nil
	})
}

// serveSteered serves a transparent connection.
func (s *Server) serveSteered(c *conn) {
	c.from.Transparent, c.from.Destination = true, destination(c.Conn.Conn)
	tunnels := s.tunnelsOn(c.from.Destination.Port())
	if tunnels && s.offerTransparent(c) {
		return
	}
	c.awaitGreeting()
	if tunnels && s.offerByName(c) {
		return
	}
	s.serveStream(c)
}

// offerTransparent reports whether the Tunneler took c, which is then closed.
func (s *Server) offerTransparent(c *conn) (taken bool) {
	if err := s.conns.take(c.share); err != nil {
		s.handler.Dropped(c.from, err)
		c.reset()
		return true
	}
	defer s.conns.give(c.share)
	defer func() {
		if v := recover(); v != nil {
			if v != http.ErrAbortHandler { //nolint:errorlint // as net/http compares it
				// The panic's value could quote the client, so only the stack is logged.
				slog.Error("panic while serving a tunnel", "stack", string(debug.Stack()))
			}
			c.reset()
			taken = true
		}
	}()
	accepted := false
	taken = s.tunneler.ServeTunnel(nowhere{}, new(http.Request).WithContext(s.life), c.from, func() (*Stream, error) {
		accepted = true
		return c.stream(), c.SetDeadline(time.Time{})
	})
	if accepted {
		c.endStream()
	} else if taken {
		c.reset()
	}
	return taken
}

// offerByName is offerTransparent for a connection that only its TLS server name can place.
// What is wrong with a greeting is left for greet to find and explain.
func (s *Server) offerByName(c *conn) bool {
	stop := context.AfterFunc(s.drain, func() { _ = c.Close() })
	name, _ := c.peekServerName()
	stop()
	if name == "" {
		return false
	}
	c.from.TLS, c.from.ServerName = true, name
	return s.offerTransparent(c)
}

// nowhere takes the refusal of a client that speaks no HTTP to Postern.
type nowhere struct{}

func (nowhere) Header() http.Header         { return http.Header{} }
func (nowhere) Write(p []byte) (int, error) { return len(p), nil }
func (nowhere) WriteHeader(int)             {}
