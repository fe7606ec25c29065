package http1

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"os"
	"sync"
	"time"

	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/internal/socket"
)

// Server serves HTTP/1.0 and HTTP/1.1 on connections that its caller accepts.
type Server struct {
	// Handler gets every well-formed request, CONNECT and absolute-form too.
	Handler http.Handler
	// Refuse writes the answer to a head that is malformed or too large. The
	// connection then closes. If nil, the answer is a bare status.
	Refuse func(w http.ResponseWriter, err *refusal.Error)
	// Drain, once done, closes an idle connection, and a busy one after its answer. Optional.
	Drain context.Context
}

// ending is what becomes of a connection after a call.
type ending int

const (
	endReset    ending = iota // a plain close could pass for the end of the body
	endLinger                 // the client may still be sending
	endClose                  // the client has said all it will
	endGone                   // the client hung up between calls, and would not read a close_notify
	endHijacked               // no longer ours
	endReuse
)

type serverConn struct {
	Server
	conn   net.Conn
	remote string
	tls    *tls.ConnectionState

	first  [512]byte // all the buffer that an idle connection has
	unread []byte
	slack  int // stray CR and LF bytes still forgiven: old clients send some after a POST

	mu   sync.Mutex // orders a drain against the end of idleness
	idle bool
}

// Serve returns once conn is closed, or a handler that hijacked it has
// returned. When ctx is done, the call in progress is cut.
func (s Server) Serve(ctx context.Context, conn net.Conn) {
	c := &serverConn{Server: s, conn: conn, remote: conn.RemoteAddr().String()}
	// Calls derive from this context, and so contend for no lock shared between connections.
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(ctx, func() { socket.Reset(conn) })()
	if s.Drain != nil {
		defer context.AfterFunc(s.Drain, c.wakeIfIdle)()
	}
	end := endReuse
	for end == endReuse {
		switch err := c.awaitRequest(); {
		case err == nil:
			end = c.serveRequest(ctx)
		case isTimeout(err):
			end = endClose
		default:
			end = endGone
		}
	}
	c.close(end)
}

func (c *serverConn) close(end ending) {
	switch end {
	case endHijacked:
		return
	case endReset:
		socket.Reset(c.conn)
	case endLinger:
		linger(c.conn)
	case endGone:
		_ = socket.Of(c.conn).Close()
		return
	case endClose, endReuse:
	}
	_ = c.conn.Close()
}

func (c *serverConn) draining() bool { return c.Drain != nil && c.Drain.Err() != nil }

func (c *serverConn) wakeIfIdle() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.idle {
		_ = c.conn.SetReadDeadline(expired)
	}
}

func (c *serverConn) setIdle(idle bool, timeout time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.idle = idle; timeout > 0 {
		_ = c.conn.SetReadDeadline(time.Now().Add(timeout))
	}
}

// awaitRequest waits for a request's first bytes, and starts the clock on its head.
func (c *serverConn) awaitRequest() error {
	for c.skipSlack(); len(c.unread) == 0; c.skipSlack() {
		c.setIdle(true, idleTimeout)
		if c.draining() {
			return os.ErrDeadlineExceeded
		}
		n, err := c.conn.Read(c.first[:])
		if n == 0 && err != nil {
			return err
		}
		c.unread = c.first[:n]
	}
	if bytes.Contains(c.unread, []byte("\r\n\r\n")) {
		c.setIdle(false, 0) // the head is all here, so nothing will wait for it
	} else {
		c.setIdle(false, headTimeout)
	}
	return nil
}

func (c *serverConn) skipSlack() {
	for c.slack > 0 && len(c.unread) > 0 && (c.unread[0] == '\r' || c.unread[0] == '\n') {
		c.slack--
		c.unread = c.unread[1:]
	}
}

func (c *serverConn) serveRequest(ctx context.Context) ending {
	in := newInput(c.conn, c.unread)
	c.unread = nil
	req, refused := readRequest(in)
	if refused != nil {
		return c.refuse(ctx, in, req, refused)
	}
	c.slack = 0
	if req.Method == http.MethodPost {
		c.slack = 4
	}
	req.RemoteAddr, req.TLS = c.remote, c.tlsState()
	return newCall(ctx, c, in, req).run(c.Handler)
}

func (c *serverConn) tlsState() *tls.ConnectionState {
	if conn, ok := c.conn.(*tls.Conn); ok && c.tls == nil {
		c.tls = new(conn.ConnectionState())
	}
	return c.tls
}

// readRequest reads and checks a head. A refusal comes with the request if that could be parsed.
func readRequest(in *input) (*http.Request, *refusal.Error) {
	in.startHead(maxRequestHead)
	req, err := http.ReadRequest(in.buf)
	head := in.endHead()
	switch {
	case err == nil:
	case errors.Is(in.err, errHeadTooLarge):
		return nil, &refusal.Error{Code: refusal.HeadersTooLarge, What: "the request's head is over 64 KiB"}
	case in.err != nil:
		return nil, malformed("the request's head was cut short or took over 10 s")
	default:
		return nil, malformed("the request is not valid HTTP/1.1")
	}
	raw := scanHead(head, false)
	if fault := requestFault(req, &raw); fault != "" {
		return req, malformed(fault)
	}
	raw.restore(req.Header)
	return req, nil
}

func malformed(what string) *refusal.Error {
	return &refusal.Error{Code: refusal.RequestMalformed, What: what}
}

func (c *serverConn) refuse(ctx context.Context, in *input, req *http.Request, err *refusal.Error) ending {
	// The stand-in is HTTP/1.0, whose framing any client can read, and is not kept alive.
	standIn := &http.Request{Method: http.MethodGet, ProtoMajor: 1, Body: http.NoBody, Close: true}
	if req != nil && req.Method == http.MethodHead {
		standIn.Method = http.MethodHead
	}
	end := newCall(ctx, c, in, standIn).run(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if c.Refuse == nil {
			w.WriteHeader(err.Code.Status())
			return
		}
		c.Refuse(w, err)
	}))
	if end == endClose {
		return endLinger
	}
	return end
}
