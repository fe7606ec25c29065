package mitm

import (
	"context"
	"crypto/tls"
	"io"
	"log"
	"net"
	"net/http"
	"sync"
	"time"
)

// An h2Server gives finished handshakes to the standard library's HTTP/2, by being its listener.
type h2Server struct {
	server *http.Server
	start  sync.Once
	conns  chan net.Conn
	drain  context.Context
}

const finishTimeout = 30 * time.Second

type connKey struct{}

func (s *Server) newH2Server() *h2Server {
	var protocols http.Protocols
	protocols.SetHTTP2(true)
	return &h2Server{conns: make(chan net.Conn), drain: s.drain, server: &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			c, _ := r.Context().Value(connKey{}).(*conn)
			s.serveCall(w, r, c, c.from)
			// The answer's end is written after the call, to a client that may never open its window.
			_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(finishTimeout))
		}),
		BaseContext: func(net.Listener) context.Context { return s.life },
		ConnContext: func(ctx context.Context, c net.Conn) context.Context {
			secure, _ := c.(*tls.Conn)
			return context.WithValue(ctx, connKey{}, secure.NetConn())
		},
		Protocols:                    &protocols,
		DisableGeneralOptionsHandler: true,
		MaxHeaderBytes:               64 << 10,
		ReadHeaderTimeout:            greetingTimeout,
		IdleTimeout:                  5 * time.Minute,
		ErrorLog:                     log.New(io.Discard, "", 0), // its lines quote the client
		HTTP2: &http.HTTP2Config{
			MaxConcurrentStreams: 128,
			MaxReadFrameSize:     64 << 10, // a connection keeps a buffer as large as its largest frame
			WriteByteTimeout:     time.Minute,
		},
	}}
}

func (h *h2Server) serve(c *tls.Conn) {
	h.start.Do(func() {
		go h.server.Serve(h) //nolint:errcheck // ends only when the server drains
	})
	select {
	case h.conns <- c:
	case <-h.drain.Done():
		_ = c.Close()
	}
}

// goAway tells clients to start no more streams. It does not wait, since drain is done by then.
func (h *h2Server) goAway() { _ = h.server.Shutdown(h.drain) }

func (h *h2Server) Accept() (net.Conn, error) {
	select {
	case c := <-h.conns:
		return c, nil
	case <-h.drain.Done():
		return nil, net.ErrClosed
	}
}

func (*h2Server) Close() error   { return nil }
func (*h2Server) Addr() net.Addr { return &net.TCPAddr{} }
