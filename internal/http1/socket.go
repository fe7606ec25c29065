package http1

import (
	"errors"
	"io"
	"net"
	"os"
	"time"
)

// expired is a deadline that fails a blocked read at once.
var expired = time.Unix(1, 0)

// beneath returns the connection that conn wraps, or nil. A wrapper shows it
// as tls.Conn does, with a NetConn method.
func beneath(conn net.Conn) net.Conn {
	if wrapper, ok := conn.(interface{ NetConn() net.Conn }); ok {
		return wrapper.NetConn()
	}
	return nil
}

// socketOf returns the innermost connection.
func socketOf(conn net.Conn) net.Conn {
	for inner := beneath(conn); inner != nil; inner = beneath(conn) {
		conn = inner
	}
	return conn
}

// reset ends conn with a TCP reset and no TLS close_notify, so that the peer
// cannot take it for the end of a message. It never blocks.
func reset(conn net.Conn) {
	socket := socketOf(conn)
	if tcp, ok := socket.(interface{ SetLinger(int) error }); ok {
		_ = tcp.SetLinger(0)
	}
	_ = socket.Close()
}

// linger ends the sending side and discards what the peer is still sending.
// Closing over unread bytes would reset the connection, and the peer could
// lose the answer that tells it to stop.
func linger(conn net.Conn) {
	for layer := conn; layer != nil; layer = beneath(layer) {
		if half, ok := layer.(interface{ CloseWrite() error }); ok {
			_ = half.CloseWrite()
		}
	}
	socket := socketOf(conn)
	_ = socket.SetReadDeadline(time.Now().Add(lingerTime))
	_, _ = io.CopyN(io.Discard, socket, lingerBytes)
}

// silentUntil reports whether conn yields neither a byte nor an end before the
// deadline. With an expired one it sees only what TLS has already taken in.
func silentUntil(conn net.Conn, deadline time.Time) bool {
	if conn.SetReadDeadline(deadline) != nil {
		return false
	}
	var one [1]byte
	n, err := conn.Read(one[:])
	return n == 0 && isTimeout(err) && conn.SetReadDeadline(time.Time{}) == nil
}

// socketSilent reports whether the socket holds nothing to read, not even an end, if that can be known.
func socketSilent(conn net.Conn) (silent, known bool) {
	if s, ok := socketOf(conn).(interface{ Silent() (bool, bool) }); ok {
		return s.Silent()
	}
	return false, false
}

// bulkSocket is a socket that moves several TLS records in one system call.
type bulkSocket interface {
	Fill(layer io.Reader, p []byte) (int, error)
	Cork()
	Uncork() error
}

// maxRecord is the most that one TLS record takes on the wire.
const maxRecord = 5 + 16<<10 + 2<<10

func isTimeout(err error) bool { return errors.Is(err, os.ErrDeadlineExceeded) }
