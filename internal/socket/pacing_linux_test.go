package socket_test

import (
	"net"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/postern-proxy/postern/internal/socket"
)

func congestionControl(t *testing.T, c *socket.Conn) (name string) {
	t.Helper()
	raw, err := c.Conn.(*net.TCPConn).SyscallConn()
	must(t, err)
	must(t, raw.Control(func(fd uintptr) { name, err = unix.GetsockoptString(int(fd), unix.IPPROTO_TCP, unix.TCP_CONGESTION) }))
	must(t, err)
	return name
}

func TestBulkWithinTheHostIsNotPaced(t *testing.T) {
	near, far := pair(t)
	_, _ = near.Write(make([]byte, 1<<10))
	if got, hosts := congestionControl(t, near), congestionControl(t, far); got != hosts {
		t.Errorf("after a small write: %s, want the host's %s", got, hosts)
	}
	_, _ = near.Write(make([]byte, 16<<10))
	if got := congestionControl(t, near); got != "reno" {
		t.Errorf("after a large write: %s", got)
	}
}
