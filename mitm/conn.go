package mitm

import (
	"errors"
	"maps"
	"net"
	"net/netip"
	"slices"
	"sync"
	"syscall"

	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/rules"
)

// A conn is a sandbox's socket. Whoever ends up owning it frees its place in the table by closing it.
type conn struct {
	net.Conn
	table  *connTable
	from   *rules.Arrival
	unread []byte // taken from the socket early, and read again first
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

// NetConn lets the HTTP/1.1 engine reach the socket, to reset a cut answer.
func (c *conn) NetConn() net.Conn { return c.Conn }

// CloseWrite lets an answer reach a client that is still sending.
func (c *conn) CloseWrite() error {
	if half, ok := c.Conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return errors.ErrUnsupported
}

// SetLinger lets a cut end in a reset, which no client takes for the end of a
// body. The socket itself stays hidden, so that nobody closes it behind the table.
func (c *conn) SetLinger(seconds int) error {
	if tcp, ok := c.Conn.(interface{ SetLinger(int) error }); ok {
		return tcp.SetLinger(seconds)
	}
	return errors.ErrUnsupported
}

func (c *conn) Close() error {
	defer c.table.remove(c)
	return c.Conn.Close()
}

func (c *conn) reset() {
	_ = c.SetLinger(0)
	_ = c.Close()
}

const maxPerSource = 4096

var (
	errSourceFull = &refusal.Error{Code: refusal.RateLimited, What: "too many connections", Cause: "the sandbox has too many connections open"}
	errServerFull = &refusal.Error{Code: refusal.RateLimited, What: "too many connections", Cause: "the open-file limit allows no more connections"}
)

// A connTable knows every open connection, to limit them and to cut them.
type connTable struct {
	maxPerSource, maxTotal int

	mu        sync.Mutex
	open      map[*conn]netip.Addr
	perSource map[netip.Addr]int
}

func newConnTable() *connTable {
	files := syscall.Rlimit{Cur: 1024} // the customary limit, should the call fail
	_ = syscall.Getrlimit(syscall.RLIMIT_NOFILE, &files)
	return &connTable{
		maxPerSource: maxPerSource,
		maxTotal:     connsWithin(files.Cur),
		open:         map[*conn]netip.Addr{},
		perSource:    map[netip.Addr]int{},
	}
}

// connsWithin leaves each connection a descriptor for its origin, and a fifth
// of them all for pooled sockets, lookups, Vault and files.
func connsWithin(openFiles uint64) int { return int(min(openFiles, 1<<24) * 2 / 5) } //nolint:gosec // capped

func (t *connTable) add(c *conn, source netip.Addr) *refusal.Error {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case t.perSource[source] >= t.maxPerSource:
		return errSourceFull
	case len(t.open) >= t.maxTotal:
		return errServerFull
	}
	t.open[c] = source
	t.perSource[source]++
	return nil
}

func (t *connTable) remove(c *conn) {
	t.mu.Lock()
	defer t.mu.Unlock()
	source, ok := t.open[c]
	if !ok {
		return
	}
	delete(t.open, c)
	if t.perSource[source]--; t.perSource[source] == 0 {
		delete(t.perSource, source)
	}
}

func (t *connTable) len() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.open)
}

func (t *connTable) resetAll() {
	t.mu.Lock()
	open := slices.Collect(maps.Keys(t.open))
	t.mu.Unlock()
	for _, c := range open {
		c.reset()
	}
}
