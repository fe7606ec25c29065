package http1

import (
	"bufio"
	"cmp"
	"net"
	"net/http"
	"strconv"
	"sync"

	"golang.org/x/net/http/httpguts"

	"github.com/postern-proxy/postern/internal/socket"
)

// output is the writing side of a connection for the length of one message.
// Its first error sticks, so only the last write or the flush needs checking.
type output struct {
	*bufio.Writer
	conn net.Conn
}

var outputs = sync.Pool{New: func() any { return bufio.NewWriterSize(nil, writeBufferSize) }}

func newOutput(conn net.Conn) output {
	w := outputs.Get().(*bufio.Writer)
	w.Reset(conn)
	return output{w, conn}
}

// release gives the buffer back, dropping whatever was not flushed.
func (o output) release() {
	o.Reset(nil)
	outputs.Put(o.Writer)
}

func (o output) text(parts ...string) {
	for _, part := range parts {
		_, _ = o.WriteString(part)
	}
}

func (o output) number(n int64, base int) {
	_, _ = o.Write(strconv.AppendInt(o.AvailableBuffer(), n, base))
}

// field writes a line for each value, leaving out any that could break the head.
func (o output) field(name string, values []string) {
	if !httpguts.ValidHeaderFieldName(name) {
		return
	}
	for _, value := range values {
		if httpguts.ValidHeaderFieldValue(value) {
			o.text(name, ": ", value, "\r\n")
		}
	}
}

func isFraming(name string) bool {
	return named(name, "Content-Length") || named(name, "Transfer-Encoding")
}

func (o output) contentLength(n int64) {
	o.text("Content-Length: ")
	o.number(n, 10)
	o.text("\r\n")
}

func (o output) chunkedEncoding() { o.text("Transfer-Encoding: chunked\r\n") }

// body writes a piece of a body.
func (o output) body(p []byte, chunked bool) error {
	if len(p) <= maxRecord {
		return o.piece(p, chunked)
	}
	bulk, ok := socket.Of(o.conn).(bulkSocket)
	if !ok {
		return o.piece(p, chunked)
	}
	bulk.Cork()
	return cmp.Or(o.piece(p, chunked), o.Flush(), bulk.Uncork())
}

func (o output) piece(p []byte, chunked bool) error {
	if !chunked || len(p) == 0 {
		_, err := o.Write(p)
		return err
	}
	o.number(int64(len(p)), 16)
	o.text("\r\n")
	_, _ = o.Write(p)
	_, err := o.WriteString("\r\n")
	return err
}

// lastChunk ends a chunked body. It leaves out fields that are only safe in a head.
func (o output) lastChunk(trailer http.Header) {
	o.text("0\r\n")
	for name, values := range trailer {
		if httpguts.ValidTrailerHeader(name) {
			o.field(name, values)
		}
	}
	o.text("\r\n")
}
