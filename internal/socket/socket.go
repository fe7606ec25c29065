// Package socket gets a TCP connection's bytes across in fewer and cheaper system calls,
// and ends the connection so that a clean end loses nothing and a cut does not look clean.
package socket

import (
	"net"
	"os"
	"syscall"

	"github.com/postern-proxy/postern/internal/budget"
)

// Conn is a connection that reads ahead when data comes in bulk, and can gather
// writes. It holds a buffer only while that has bytes in it.
type Conn struct {
	net.Conn
	raw syscall.RawConn // nil unless it is a TCP connection, and then Conn adds nothing
	in  reader
	out writer
}

// Wrap takes over conn.
func Wrap(conn net.Conn) *Conn {
	c := &Conn{Conn: conn}
	if tcp, ok := conn.(*net.TCPConn); ok {
		c.raw, _ = tcp.SyscallConn()
		// Made once, so that a read or write allocates nothing.
		c.in.try, c.out.try = c.in.receive, c.out.send
	}
	return c
}

// Silent reports whether there is nothing to read, not even an end. It cannot tell for other connections than TCP.
func (c *Conn) Silent() (silent, known bool) {
	if c.raw == nil {
		return false, false
	}
	c.in.mu.Lock()
	defer c.in.mu.Unlock()
	if len(c.in.ahead) > 0 {
		return false, true
	}
	if c.in.peek == nil {
		c.in.peek = c.in.look
	}
	return c.raw.Control(c.in.peek) == nil && c.in.errno == syscall.EAGAIN, true
}

// bufferSize is eight TLS records, which still fit in a core's cache as they pass through.
const bufferSize = 132 << 10

type buffer [bufferSize]byte

// buffers are limited because a stalled peer keeps them. Without one, a connection makes more system calls.
var buffers = budget.Pool[buffer]{Limit: 256}

func opError(op string, errno syscall.Errno) error {
	return &net.OpError{Op: op, Net: "tcp", Err: os.NewSyscallError(op, errno)}
}
