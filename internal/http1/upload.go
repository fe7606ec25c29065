package http1

import (
	"errors"
	"io"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/postern-proxy/postern/internal/socket"
)

var errBodyLength = errors.New("http1: the request's body differs from its Content-Length")

const (
	// maxInlineBody fits any socket's send buffer, so writing it never waits for the origin.
	maxInlineBody = 4 << 10
	// lastWriteGrace is how long the answer's reader waits to hear that an
	// upload's last write, which the origin may have answered already, has returned.
	lastWriteGrace = 250 * time.Millisecond
)

type piece [32 << 10]byte

var pieces = sync.Pool{New: func() any { return new(piece) }}

// writeRequestHead returns the length that it stated for the body, or -1 for chunks.
func writeRequestHead(out output, req *http.Request, target string) int64 {
	out.text(req.Method, " ", target, " HTTP/1.1\r\nHost: ", req.Host, "\r\n")
	for name, values := range req.Header {
		if !isFraming(name) && !named(name, "Host") && !named(name, "Trailer") {
			out.field(name, values)
		}
	}
	length := req.ContentLength
	switch {
	case !hasBody(req):
		length = 0
		if statesEmptyBody(req) {
			out.contentLength(0)
		}
	case length > 0 && len(req.Trailer) == 0:
		out.contentLength(length)
	default:
		length = -1
		out.chunkedEncoding()
		for name := range req.Trailer {
			if httpguts.ValidTrailerHeader(name) {
				out.field("Trailer", []string{name})
			}
		}
	}
	out.text("\r\n")
	return length
}

func statesEmptyBody(req *http.Request) bool {
	return req.Method == http.MethodPost || req.Method == http.MethodPut || req.Method == http.MethodPatch ||
		statedLength(req.Header) == 0
}

// upload sends a request's body. A nil upload is one with nothing to send.
type upload struct {
	conn      net.Conn
	out       output
	req       *http.Request
	body      io.ReadCloser
	left      int64 // -1 if chunked
	closeOnce sync.Once

	verdict chan bool     // whether the origin wants the body; nil if it was not asked
	stopped atomic.Bool   // the exchange is over
	ending  atomic.Bool   // the body will not be read again
	done    chan struct{} // closed once the next two are set
	whole   bool
	bodyErr error
}

// startUpload takes over out, which holds the head.
func startUpload(conn net.Conn, out output, req *http.Request, length int64) *upload {
	u := &upload{conn: conn, out: out, req: req, body: req.Body, left: length, done: make(chan struct{})}
	if expectsContinue(req.Header) {
		u.verdict = make(chan bool, 1)
	} else if length > 0 && length <= maxInlineBody && inMemory(req) {
		u.run(false)
		return u
	}
	go u.run(true)
	return u
}

func inMemory(req *http.Request) bool {
	body, ok := req.Body.(interface{ Arrived() bool })
	return req.GetBody != nil || ok && body.Arrived()
}

func (u *upload) run(streaming bool) {
	if !streaming || u.out.Flush() == nil && u.invited() {
		u.whole, u.bodyErr = u.copy(streaming)
	}
	u.out.release()
	u.closeBody()
	u.ending.Store(true)
	close(u.done)
	if u.bodyErr != nil {
		socket.Reset(u.conn)
	}
}

func (u *upload) invited() bool {
	if u.verdict == nil {
		return true
	}
	select {
	case wanted := <-u.verdict:
		return wanted
	case <-time.After(continueTimeout):
		return true
	}
}

// copy reports whether the whole body went out, and any error in reading it.
// A failure to write is left for the answer's reader to find.
func (u *upload) copy(streaming bool) (whole bool, err error) {
	buf := pieces.Get().(*piece)
	defer pieces.Put(buf)
	chunked := u.left < 0
	for !u.stopped.Load() {
		n, last, err := u.read(buf[:])
		if err != nil {
			return false, err
		}
		u.ending.Store(last)
		_ = u.out.body(buf[:n], chunked)
		if last {
			if chunked {
				u.out.lastChunk(u.req.Trailer)
			}
			return u.out.Flush() == nil, nil
		}
		if streaming && u.out.Flush() != nil {
			break
		}
	}
	return false, nil
}

// read returns the next piece. It gives up the last bytes of a stated length
// only once the body has ended properly: with them the upload looks complete.
func (u *upload) read(p []byte) (n int, last bool, err error) {
	n, err = u.body.Read(p)
	last = err == io.EOF
	if err != nil && !last {
		return 0, false, err
	}
	if u.left < 0 {
		return n, last, nil
	}
	u.left -= int64(n)
	if u.left < 0 || u.left > 0 && last {
		return 0, false, errBodyLength
	}
	if u.left == 0 && !last {
		return n, true, expectEnd(u.body)
	}
	return n, last, nil
}

func expectEnd(body io.Reader) error {
	var one [1]byte
	switch _, err := io.ReadFull(body, one[:]); err {
	case io.EOF:
		return nil
	case nil:
		return errBodyLength
	default:
		return err
	}
}

func (u *upload) closeBody() { u.closeOnce.Do(func() { _ = u.body.Close() }) }

// proceed tells an upload that waits for 100 Continue whether to go on. The first word counts.
func (u *upload) proceed(wanted bool) {
	if u == nil {
		return
	}
	select {
	case u.verdict <- wanted:
	default:
	}
}

// over reports whether the upload has ended, waiting only if it is about to.
func (u *upload) over() bool {
	select {
	case <-u.done:
		return true
	default:
	}
	if !u.ending.Load() {
		return false
	}
	select {
	case <-u.done:
		return true
	case <-time.After(lastWriteGrace):
		return false
	}
}

// sent reports whether the whole body has gone out.
func (u *upload) sent() bool { return u == nil || u.over() && u.whole }

// stop reports how the upload ended, and abandons one that has not.
func (u *upload) stop() (sent bool, bodyErr error) {
	if u == nil {
		return true, nil
	}
	if u.over() {
		return u.whole, u.bodyErr
	}
	u.stopped.Store(true)
	u.proceed(false)
	go u.closeBody() // which fails a read in progress, but with some bodies waits for it
	return false, nil
}
