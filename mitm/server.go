// Package mitm is the sandbox's side of Postern. It accepts connections,
// answers CONNECT, terminates TLS, and gives every request to one Handler
// together with what it learned of the connection.
//
// It judges no target and opens no connection. Any well-formed name gets a
// certificate, so that a refusal arrives inside TLS, where a client can read
// it. The Handler must therefore check on every request that the source is a
// sandbox and that the CONNECT target, the SNI and the Host agree; package
// rules does both.
//
// A Handler that is also a [Tunneler] can take a connection as raw bytes instead,
// and one that is an [Identifier] can know a sandbox by more than its address.
//
// Use one Server for all listeners, since connection limits are per Server.
package mitm

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"syscall"
	"time"

	"github.com/elazarl/goproxy"

	"github.com/postern-proxy/postern/internal/fdlimit"
	"github.com/postern-proxy/postern/internal/http1"
	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/internal/socket"
	"github.com/postern-proxy/postern/rules"
)

// Handler decides and answers. Its methods are called concurrently and must not change from.
type Handler interface {
	// ServeCall serves every request but the explicit port's CONNECT, on any listener or HTTP version.
	ServeCall(w http.ResponseWriter, r *http.Request, from *rules.Arrival)
	// Admit says whether a source is a sandbox, and must not block. For a CONNECT, an error goes to Refuse.
	Admit(from *rules.Arrival) error
	// Refuse answers and logs what never became a call: a bad head or a bad CONNECT.
	Refuse(w http.ResponseWriter, from *rules.Arrival, err error)
	// Dropped logs a connection that could not be answered. It must not block.
	Dropped(from *rules.Arrival, err *refusal.Error)
}

// Leaves provides the certificate for a canonical host name or IP literal.
type Leaves interface {
	Leaf(ctx context.Context, host string) (*tls.Certificate, error)
}

// Server serves sandboxes on any number of listeners.
type Server struct {
	handler    Handler
	tunneler   Tunneler   // nil unless the handler is one
	identifier Identifier // likewise
	leaves     Leaves
	tls        *tls.Config
	door       *goproxy.ProxyHttpServer
	h2         *h2Server
	conns      *connTable

	drain, life     context.Context // done when Shutdown begins, and when it stops waiting
	startDrain, end context.CancelFunc
}

// NewServer returns a Server that is not yet listening.
func NewServer(h Handler, leaves Leaves) *Server {
	s := &Server{handler: h, leaves: leaves, door: newDoor(), conns: newConnTable(fdlimit.Serving())}
	s.tunneler, _ = h.(Tunneler)
	s.identifier, _ = h.(Identifier)
	s.drain, s.startDrain = context.WithCancel(context.Background())
	s.life, s.end = context.WithCancel(context.Background())
	s.tls = s.newTLSConfig()
	s.h2 = s.newH2Server()
	return s
}

// ServeProxy serves clients that know they use a proxy. It closes l, and returns nil after Shutdown.
func (s *Server) ServeProxy(l net.Listener) error { return s.accept(l, true) }

// ServeTransparent serves connections that were redirected or steered to l by
// DNS. It closes l, and returns nil after Shutdown.
func (s *Server) ServeTransparent(l net.Listener) error { return s.accept(l, false) }

// Open returns the number of open connections, hijacked ones included.
func (s *Server) Open() int { return s.conns.len() }

func (s *Server) accept(l net.Listener, explicit bool) error {
	const minPause, maxPause = 5 * time.Millisecond, time.Second

	defer l.Close()
	defer context.AfterFunc(s.drain, func() { _ = l.Close() })()
	pause := minPause
	for {
		raw, err := l.Accept()
		switch {
		case err == nil:
			pause = minPause
			s.start(raw, explicit)
		case s.drain.Err() != nil:
			return nil
		case transient(err):
			select {
			case <-time.After(pause):
			case <-s.drain.Done():
				return nil
			}
			pause = min(2*pause, maxPause)
		default:
			return err
		}
	}
}

// transient reports a shortage, or a fault of one connection rather than of the listener.
func transient(err error) bool {
	errno, ok := errors.AsType[syscall.Errno](err)
	return ok && errno != syscall.EBADF && errno != syscall.EINVAL && errno != syscall.ENOTSOCK
}

func (s *Server) start(raw net.Conn, explicit bool) {
	source := addrPort(raw.RemoteAddr()).Addr()
	c := &conn{Conn: socket.Wrap(raw), table: s.conns, from: &rules.Arrival{Source: source}}
	who := s.ownerOf(c, explicit)
	if err := s.conns.add(c, who); err != nil {
		_ = raw.Close()
		s.handler.Dropped(c.from, err)
		return
	}
	if s.drain.Err() != nil { // Shutdown may have seen an empty table already
		_ = c.Close()
		return
	}
	if who.unproven {
		c.eviction = time.AfterFunc(greetingTimeout, func() { _ = c.closeNow() })
	}
	go func() {
		if growStack(); explicit {
			s.serveExplicit(c)
		} else {
			s.serveSteered(c)
		}
	}()
}

// serveHTTP1 returns when stream is closed or hijacked.
func (s *Server) serveHTTP1(stream net.Conn, from *rules.Arrival, h http.HandlerFunc) {
	http1.Server{
		Handler: h,
		Refuse:  func(w http.ResponseWriter, err *refusal.Error) { s.handler.Refuse(w, from, err) },
		Drain:   s.drain,
	}.Serve(s.life, stream)
}

func (s *Server) serveCall(w http.ResponseWriter, r *http.Request, c *conn, from *rules.Arrival) {
	if err := s.conns.take(c.share); err != nil {
		s.handler.Refuse(w, from, err)
		return
	}
	defer s.conns.give(c.share)
	s.handler.ServeCall(w, r, from)
}

// Shutdown closes the listeners and idle connections, and waits for calls in
// progress. If ctx ends first, it cuts what is left, hijacked connections too,
// gives those calls up to a second to return, and returns ctx's error.
func (s *Server) Shutdown(ctx context.Context) error {
	s.startDrain()
	err := s.awaitQuiet(ctx)
	// Sockets go first, so that a cancelled call cannot end its answer cleanly.
	s.conns.resetAll()
	s.end()
	if err != nil {
		grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
		defer cancel()
		_ = s.awaitQuiet(grace)
	}
	return err
}

func (s *Server) awaitQuiet(ctx context.Context) error {
	poll := time.NewTicker(10 * time.Millisecond)
	defer poll.Stop()
	for s.conns.held.Load() > 0 { // a call can outlast its connection
		s.h2.goAway() // each round, for a connection that was being handed over in the last
		select {
		case <-poll.C:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}
