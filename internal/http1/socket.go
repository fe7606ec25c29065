package http1

import (
	"errors"
	"io"
	"net"
	"os"
	"time"

	"github.com/postern-proxy/postern/internal/socket"
)

// expired is a deadline that fails a blocked read at once.
var expired = time.Unix(1, 0)

// linger ends the sending side and discards what the peer is still sending.
// Closing over unread bytes would reset the connection, and the peer could
// lose the answer that tells it to stop.
func linger(conn net.Conn) {
	socket.CloseWrite(conn)
	conn = socket.Of(conn)
	_ = conn.SetReadDeadline(time.Now().Add(lingerTime))
	_, _ = io.CopyN(io.Discard, conn, lingerBytes)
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
	if s, ok := socket.Of(conn).(interface{ Silent() (bool, bool) }); ok {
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
