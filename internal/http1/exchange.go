package http1

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"runtime"
	"sync"

	"github.com/postern-proxy/postern/internal/batch"
	"github.com/postern-proxy/postern/internal/socket"
)

var (
	errMalformedResponse = errors.New("http1: malformed response head")
	errTooManyInterim    = errors.New("http1: too many 1xx responses")
	errUnexpectedSwitch  = errors.New("http1: the origin switched protocols unasked, or during an upload")
)

var sending, answering batch.Crowd

// exchange is one request and its answer on a ClientConn, and the answer's Body.
type exchange struct {
	client  *ClientConn
	req     *http.Request
	unwatch func() bool // stops obeying the request's context
	upload  *upload     // nil if the request has no body
	sendErr error
	crowded bool

	mu   sync.Mutex // held during a read
	in   *input
	resp *http.Response
	src  io.Reader
	keep bool  // both heads allow another exchange
	err  error // set once the exchange is over
}

func newExchange(c *ClientConn, req *http.Request) *exchange {
	x := &exchange{client: c, req: req, in: newInput(c.conn, nil), crowded: sending.Arrive()}
	x.unwatch = context.AfterFunc(req.Context(), func() { socket.Reset(c.conn) })
	return x
}

func (x *exchange) run(target string) (*http.Response, error) {
	x.send(target)
	x.yield() // the answer is then there, which saves a fruitless read and a wake-up
	// Even if sending failed, the origin may have answered first and said why.
	resp, err := x.readFinalHead()
	if err != nil {
		return nil, x.end(err)
	}
	if resp.StatusCode == http.StatusSwitchingProtocols {
		return x.switchProtocols(resp)
	}
	x.upload.proceed(false)
	x.resp, x.keep = resp, !resp.Close && !x.req.Close
	if resp.Body == http.NoBody {
		_ = x.end(io.EOF)
	} else {
		x.src, resp.Body = resp.Body, x
	}
	return resp, nil
}

// yield lets the other calls catch up under load. Calls that take each step
// together find its code in the cache, and wake the peer once rather than each.
func (x *exchange) yield() {
	if x.crowded {
		runtime.Gosched()
	}
}

func (x *exchange) send(target string) {
	out := newOutput(x.client.conn)
	length := writeRequestHead(out, x.req, target)
	if hasBody(x.req) {
		x.upload = startUpload(x.client.conn, out, x.req, length)
		return
	}
	x.yield()
	x.sendErr = out.Flush()
	out.release()
}

func (x *exchange) readFinalHead() (*http.Response, error) {
	for range maxInterim + 1 {
		resp, err := readResponse(x.in, x.req)
		if err != nil || !isInterim(resp.StatusCode) {
			return resp, err
		}
		if trace := httptrace.ContextClientTrace(x.req.Context()); trace != nil && trace.Got1xxResponse != nil {
			if err := trace.Got1xxResponse(resp.StatusCode, textproto.MIMEHeader(resp.Header)); err != nil {
				return nil, err
			}
		}
		if resp.StatusCode == http.StatusContinue {
			x.upload.proceed(true)
		}
	}
	return nil, errTooManyInterim
}

func readResponse(in *input, req *http.Request) (*http.Response, error) {
	in.startHead(maxResponseHead)
	resp, err := http.ReadResponse(in.buf, req)
	head := in.endHead()
	if err != nil {
		return nil, in.cause(errMalformedResponse)
	}
	raw := scanHead(head, resp.Close)
	if resp.ProtoMajor != 1 || resp.StatusCode < 100 || raw.ambiguous(resp.ProtoMinor) || !validFields(resp.Header) {
		return nil, errMalformedResponse
	}
	raw.restore(resp.Header)
	return resp, nil
}

// Read reads the answer's body.
func (x *exchange) Read(p []byte) (int, error) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.err != nil {
		return 0, x.err
	}
	n, err := x.in.readBody(x.src, p, &x.resp.Trailer)
	if err != nil {
		err = x.end(err)
	}
	return n, err
}

// Close abandons what is left of the answer, and fails a read in progress.
func (x *exchange) Close() error {
	if !x.mu.TryLock() {
		socket.Reset(x.client.conn)
		x.mu.Lock()
	}
	defer x.mu.Unlock()
	if x.err == nil {
		_ = x.end(http.ErrBodyReadAfterClose)
	}
	return nil
}

// end decides the connection's fate, and returns the error to report. The
// reason is io.EOF if the answer was complete.
func (x *exchange) end(reason error) error {
	complete := reason == io.EOF //nolint:errorlint // a wrapped EOF is no proper end
	sent, bodyErr := x.upload.stop()
	live := x.unwatch()
	unread := x.in.release()
	x.in, x.src = nil, nil
	switch conn := x.client.conn; {
	case !complete || !sent:
		socket.Reset(conn)
	case x.keep && live && x.sendErr == nil && len(unread) == 0:
		x.client.drained = silentUntil(conn, expired)
		x.client.ready.Store(x.client.drained)
	}
	switch {
	case complete:
		x.err = io.EOF
	case bodyErr != nil:
		x.err = bodyErr
	case !live:
		x.err = x.req.Context().Err()
	default:
		x.err = reason
	}
	return x.err
}

func (x *exchange) switchProtocols(resp *http.Response) (*http.Response, error) {
	if x.req.Header["Upgrade"] == nil || !x.upload.sent() {
		return nil, x.end(errUnexpectedSwitch)
	}
	conn := x.client.conn
	resp.Body = &switched{Conn: conn, reader: resume(conn, x.in.release()), unwatch: x.unwatch}
	return resp, nil
}

// switched is the connection after a 101. It still ends with the request's context.
type switched struct {
	net.Conn
	reader  io.Reader
	unwatch func() bool
}

func (s *switched) Read(p []byte) (int, error) { return s.reader.Read(p) }

func (s *switched) NetConn() net.Conn { return s.Conn }

func (s *switched) Close() error {
	defer s.unwatch()
	return s.Conn.Close()
}
