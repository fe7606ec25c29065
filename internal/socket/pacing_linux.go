package socket

import (
	"net"

	"golang.org/x/sys/unix"
)

// stopPacing is for a connection that never leaves this host, which has no link to overrun.
// Where BBR is the default, it would set a timer for each burst. Any user may choose Reno.
func (c *Conn) stopPacing() {
	local, _ := c.LocalAddr().(*net.TCPAddr)
	if peer, ok := c.RemoteAddr().(*net.TCPAddr); ok && (peer.IP.IsLoopback() || local != nil && peer.IP.Equal(local.IP)) {
		_ = c.raw.Control(func(fd uintptr) { _ = unix.SetsockoptString(int(fd), unix.IPPROTO_TCP, unix.TCP_CONGESTION, "reno") })
	}
}
