package http1

import (
	"errors"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
)

// requestBody is a request's body that another goroutine may read while the
// handler answers, and may still be reading when the handler returns.
type requestBody struct {
	call    *call
	arrived bool
	done    atomic.Bool // read to its proper end
	closed  atomic.Bool

	mu  sync.Mutex // held during a read
	src io.Reader
	err error
}

func (b *requestBody) init(c *call, req *http.Request) {
	if req.Body == http.NoBody {
		b.done.Store(true)
		return
	}
	b.call, b.src, req.Body = c, req.Body, b
	if req.ContentLength < 0 && req.Trailer == nil {
		req.Trailer = http.Header{} // so that copies of the request see unannounced trailers too
	}
	if req.ContentLength > 0 && req.ContentLength <= readBufferSize {
		// Take in what TLS has already decrypted, without waiting for more.
		_ = c.conn.SetReadDeadline(expired)
		_, err := c.in.buf.Peek(int(req.ContentLength))
		b.arrived = err == nil
	}
}

// Arrived reports whether the whole body is in memory, so that no read will wait.
func (b *requestBody) Arrived() bool { return b.arrived }

func (b *requestBody) Read(p []byte) (n int, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.err != nil {
		return 0, b.err
	}
	if b.closed.Load() {
		return 0, http.ErrBodyReadAfterClose
	}
	b.call.inviteBody()
	n, b.err = b.call.in.readBody(b.src, p, &b.call.req.Trailer)
	if errors.Is(b.err, io.EOF) {
		b.done.Store(true)
		b.call.watchLater()
	} else if b.err != nil {
		b.call.noteReadError()
	}
	return n, b.err
}

// Close fails a read in progress. Unlike net/http's, it does not consume the rest.
func (b *requestBody) Close() error {
	b.closed.Store(true)
	b.call.stopReads()
	return nil
}

// detach waits out a read in progress, and lets no other begin.
func (b *requestBody) detach() {
	b.closed.Store(true)
	b.mu.Lock()
	defer b.mu.Unlock()
	b.src = nil
}
