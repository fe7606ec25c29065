package http1

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"net"
	"net/http"
	"sync"

	"github.com/postern-proxy/postern/internal/socket"
)

var (
	errHeadTooLarge  = errors.New("http1: head is too large")
	errMalformedBody = errors.New("http1: malformed chunk or trailer")
)

// input is the reading side of a connection for the length of one message.
type input struct {
	buf *bufio.Reader // reads from the input itself

	conn  net.Conn
	ahead []byte // taken from conn earlier; delivered first
	err   error  // why conn last failed, which the parsers may hide or misreport

	head      []byte // a copy of all that buf took in since startHead
	headLimit int    // zero outside a head
}

var inputs = sync.Pool{New: func() any {
	in := new(input)
	in.buf = bufio.NewReaderSize(in, readBufferSize)
	return in
}}

func newInput(conn net.Conn, ahead []byte) *input {
	in := inputs.Get().(*input)
	in.conn, in.ahead = conn, ahead
	return in
}

// release gives the buffers back and returns the bytes that nobody has read.
func (in *input) release() []byte {
	unread := append(bytes.Clone(in.buffered()), in.ahead...)
	if len(unread) == 0 {
		unread = nil // an empty slice could still point into a buffer
	}
	if cap(in.head) > 2*readBufferSize {
		in.head = nil
	}
	in.conn, in.ahead, in.err = nil, nil, nil
	in.buf.Reset(in)
	inputs.Put(in)
	return unread
}

func (in *input) buffered() []byte {
	p, _ := in.buf.Peek(in.buf.Buffered())
	return p
}

// Read feeds buf.
func (in *input) Read(p []byte) (int, error) {
	if in.headLimit == 0 {
		return in.next(p)
	}
	room := in.headLimit - len(in.head)
	if room <= 0 {
		in.err = errHeadTooLarge
		return 0, in.err
	}
	if in.err != nil {
		return 0, in.err
	}
	n, err := in.next(p[:min(len(p), room)])
	in.head = append(in.head, p[:n]...)
	return n, err
}

func (in *input) next(p []byte) (n int, err error) {
	if len(in.ahead) > 0 {
		n = copy(p, in.ahead)
		in.ahead = in.ahead[n:]
		return n, nil
	}
	n, in.err = in.conn.Read(p)
	// TLS gives one record a read. Those that have arrived with it can leave with it.
	if len(p) > maxRecord && in.err == nil {
		if bulk, ok := socket.Of(in.conn).(bulkSocket); ok {
			var more int
			more, in.err = bulk.Fill(in.conn, p[n:])
			n += more
		}
	}
	return n, in.err
}

// startHead bounds and records what a parser is about to read.
func (in *input) startHead(limit int) {
	in.head, in.headLimit = append(in.head[:0], in.buffered()...), limit
}

// endHead returns the bytes that the parser consumed. They last until the next startHead.
func (in *input) endHead() []byte {
	in.headLimit = 0
	return in.head[:len(in.head)-in.buf.Buffered()]
}

// readBody reads from a body that net/http made on buf. It checks the trailers
// at the end, and its errors never quote the peer.
func (in *input) readBody(body io.Reader, p []byte, trailer *http.Header) (int, error) {
	n, err := body.Read(p)
	switch {
	case err == nil:
		return n, nil
	case errors.Is(err, io.EOF) && validFields(*trailer):
		return n, io.EOF
	default:
		return n, in.cause(errMalformedBody)
	}
}

// cause explains a parser's failure: the connection's error if there was one, else malformed.
func (in *input) cause(malformed error) error {
	switch {
	case in.err == nil:
		return malformed
	case errors.Is(in.err, io.EOF):
		return io.ErrUnexpectedEOF
	default:
		return in.err
	}
}

// resume returns a reader of unread and then of conn, and no pooled buffer.
// All of unread counts as Buffered.
func resume(conn net.Conn, unread []byte) *bufio.Reader {
	r := bufio.NewReaderSize(io.MultiReader(bytes.NewReader(unread), conn), len(unread))
	_, _ = r.Peek(len(unread))
	return r
}
