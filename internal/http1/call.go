package http1

import (
	"bufio"
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"runtime/debug"
	"sync"
	"time"
)

var errCallEnded = errors.New("http1: the call has ended")

// call is one request on a server's connection, and the handler's ResponseWriter.
// It is never reused, so a goroutine that outlives the handler cannot touch the next call.
type call struct {
	response
	server *serverConn
	in     *input
	ctx    context.Context
	cancel context.CancelFunc
	body   requestBody

	mu            sync.Mutex // guards the rest, and the connection's deadlines
	readsStopped  bool
	ended         bool
	writeDeadline bool // the handler set one
	watchTimer    *time.Timer
	watching      chan struct{} // closed when a watch that began has ended
}

func newCall(ctx context.Context, server *serverConn, in *input, req *http.Request) *call {
	c := &call{server: server, in: in}
	ctx, c.cancel = context.WithCancel(ctx)
	c.ctx = ctx
	// In place, because the body delivers trailers to the request that ReadRequest made.
	*req = *req.WithContext(ctx)
	c.init(server.conn, req, c)
	c.body.init(c, req)
	if c.body.done.Load() {
		c.watchLater() // which clears the read deadline if it comes to a read
	} else {
		_ = server.conn.SetReadDeadline(time.Time{})
	}
	return c
}

func (c *call) run(handler http.Handler) ending {
	defer c.cancel()
	returned := c.handle(handler)
	if c.hijacked {
		if !returned {
			return endReset
		}
		return endHijacked
	}
	// Silence after the client left is no answer, and must not become an empty 200.
	if c.status == 0 && c.req.Context().Err() != nil {
		returned = false
	}
	c.detach()
	end := c.ending(returned && c.finish())
	c.release()
	_ = c.conn.SetWriteDeadline(time.Time{})
	return end
}

// handle reports whether the handler returned rather than panicked.
func (c *call) handle(handler http.Handler) (returned bool) {
	defer func() {
		// The panic's value could quote the request, so only the stack is logged.
		if v := recover(); v != nil && v != http.ErrAbortHandler { //nolint:errorlint // as net/http compares it
			slog.Error("panic while serving a call", "stack", string(debug.Stack()))
		}
	}()
	handler.ServeHTTP(c, c.req)
	return true
}

func (c *call) ending(complete bool) ending {
	switch {
	case !complete && c.http10 && c.framing != byLength:
		return endReset
	case complete && !c.closing:
		return endReuse
	case complete && c.wantsClose && c.body.done.Load() && len(c.server.unread) == 0:
		return endClose
	default:
		return endLinger
	}
}

// mustClose reports whether the connection cannot serve another request, as things stand.
func (c *call) mustClose() bool { return !c.body.done.Load() || c.server.draining() }

// detach takes the connection back from every goroutine that the call involved.
func (c *call) detach() {
	c.mu.Lock()
	c.ended = true
	if c.watchTimer != nil {
		c.watchTimer.Stop()
	}
	if !c.writeDeadline {
		_ = c.conn.SetWriteDeadline(time.Now().Add(finishTimeout))
	}
	watching := c.watching
	if watching != nil || !c.body.done.Load() {
		_ = c.conn.SetReadDeadline(expired)
	}
	c.mu.Unlock()
	if watching != nil {
		<-watching
	}
	c.body.detach()
	c.server.unread = c.in.release()
	c.in = nil
}

// watchLater arranges to notice a client that leaves. Most calls end before
// that is worth a goroutine. The body must have been read.
func (c *call) watchLater() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.ended {
		c.watchTimer = time.AfterFunc(watchDelay, c.watch)
	}
}

func (c *call) watch() {
	c.mu.Lock()
	if c.ended {
		c.mu.Unlock()
		return
	}
	c.watching = make(chan struct{})
	defer close(c.watching)
	_ = c.conn.SetReadDeadline(time.Time{})
	c.mu.Unlock()

	// Pipelined requests stay in the buffer. The client's end may lie behind them.
	for buf := c.in.buf; buf.Buffered() < buf.Size(); {
		if _, err := buf.Peek(buf.Buffered() + 1); err != nil {
			c.noteReadError()
			return
		}
	}
}

// noteReadError ends the call if a read failed because the client has gone.
func (c *call) noteReadError() {
	if c.in.err != nil && !isTimeout(c.in.err) {
		c.cancel()
	}
}

// stopReads fails a read of the body that is waiting for the client.
func (c *call) stopReads() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.readsStopped = true
	if !c.ended && !c.body.done.Load() {
		_ = c.conn.SetReadDeadline(expired)
	}
}

// SetReadDeadline bounds reads of the request's body. Any goroutine may call it.
func (c *call) SetReadDeadline(deadline time.Time) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ended {
		return errCallEnded
	}
	if c.readsStopped || c.body.done.Load() {
		return nil
	}
	return c.conn.SetReadDeadline(deadline)
}

// SetWriteDeadline bounds writes of the answer. Any goroutine may call it.
func (c *call) SetWriteDeadline(deadline time.Time) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ended {
		return errCallEnded
	}
	c.writeDeadline = !deadline.IsZero()
	return c.conn.SetWriteDeadline(deadline)
}

// CancelOf returns the function that ends ctx if that is the request's own, which spares a handler deriving one, and otherwise nil.
func (c *call) CancelOf(ctx context.Context) context.CancelFunc {
	if ctx != c.ctx {
		return nil
	}
	return c.cancel
}

// EnableFullDuplex has nothing to enable: writing never consumes the request's body.
func (*call) EnableFullDuplex() error { return nil }

// Hijack sends any head already written and hands over the connection, with no
// deadlines. The reader holds what the client sent after its request.
func (c *call) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	if c.hijacked {
		return nil, nil, http.ErrHijacked
	}
	if c.status != 0 {
		if err := c.FlushError(); err != nil {
			return nil, nil, err
		}
	}
	c.detach()
	c.hijacked = true
	c.release()
	_ = c.conn.SetDeadline(time.Time{})
	const writerSize = 256 // enough for a tunnel's head; larger writes bypass it
	return c.conn, bufio.NewReadWriter(resume(c.conn, c.server.unread), bufio.NewWriterSize(c.conn, writerSize)), nil
}
