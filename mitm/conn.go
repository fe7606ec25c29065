package mitm

import (
	"sync/atomic"
	"time"

	"github.com/postern-proxy/postern/internal/socket"
	"github.com/postern-proxy/postern/rules"
)

// A conn is a sandbox's socket. Whoever ends up owning it frees its place in the table by closing it.
type conn struct {
	*socket.Conn
	table  *connTable
	share  *share
	from   *rules.Arrival
	unread []byte // taken from the socket early, and read again first
	// eviction closes a connection that is no sandbox's.
	eviction *time.Timer
	// handedOver is set while the HTTP/2 server has the connection, whose Close must neither wait nor lose an answer.
	handedOver atomic.Bool
}

func (c *conn) Read(p []byte) (int, error) {
	if len(c.unread) == 0 {
		return c.Conn.Read(p)
	}
	n := copy(p, c.unread)
	if c.unread = c.unread[n:]; len(c.unread) == 0 {
		c.unread = nil // an idle connection must not pin the buffer
	}
	return n, nil
}

// peek waits for the next byte and leaves it unread.
func (c *conn) peek() (byte, error) {
	const helloSize = 2048 // most ClientHellos, so that looking costs no extra system call
	for len(c.unread) == 0 {
		buf := make([]byte, helloSize)
		n, err := c.Conn.Read(buf)
		if n == 0 && err != nil {
			return 0, err
		}
		c.unread = buf[:n]
	}
	return c.unread[0], nil
}

func (c *conn) Close() error {
	if !c.handedOver.Swap(false) {
		return c.closeNow()
	}
	go c.finish()
	return c.SetReadDeadline(time.Unix(1, 0)) // reads fail, as on a closed socket
}

// finish closes the connection once the sandbox has all that was written.
func (c *conn) finish() {
	c.Deliver()
	_ = c.closeNow()
}

func (c *conn) closeNow() error {
	defer c.table.remove(c)
	return c.Conn.Close()
}

func (c *conn) reset() {
	_ = c.SetLinger(0)
	_ = c.closeNow()
}
