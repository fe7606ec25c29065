// Package socket gets a TCP connection's bytes across in fewer and cheaper system calls.
package socket

import (
	"errors"
	"net"
	"os"
	"syscall"
	"time"

	"github.com/postern-proxy/postern/internal/budget"
)

const closeWait = 50 * time.Millisecond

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

// Close sends what was coalesced, as far as that needs no waiting, and closes the connection.
func (c *Conn) Close() error {
	defer c.in.discard()
	if !c.out.coalescing.Load() {
		return c.Conn.Close()
	}
	// Whoever holds the lock is either about to finish, or stuck behind a peer that does not read.
	if !c.out.mu.TryLock() {
		stuck := time.AfterFunc(closeWait, func() { _ = c.Conn.Close() })
		defer stuck.Stop()
		c.out.mu.Lock()
	}
	defer c.out.mu.Unlock()
	if c.out.gathered != nil {
		_ = c.raw.Control(func(fd uintptr) { _, _ = send(fd, c.out.gathered[:c.out.size]) })
		c.out.drop()
	}
	return c.Conn.Close()
}

// CloseWrite ends the sending side.
func (c *Conn) CloseWrite() error {
	if half, ok := c.Conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return errors.ErrUnsupported
}

// SetLinger lets a cut end in a reset, which no peer takes for the end of a body.
func (c *Conn) SetLinger(seconds int) error {
	if tcp, ok := c.Conn.(interface{ SetLinger(int) error }); ok {
		return tcp.SetLinger(seconds)
	}
	return errors.ErrUnsupported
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
