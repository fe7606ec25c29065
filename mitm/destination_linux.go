package mitm

import (
	"encoding/binary"
	"net"
	"net/netip"
	"syscall"

	"golang.org/x/sys/unix"
)

// originalDestination asks connection tracking, and returns zero if it has no answer.
func originalDestination(c net.Conn, local netip.Addr) (original netip.AddrPort) {
	socket, ok := c.(syscall.Conn)
	if !ok {
		return original
	}
	raw, err := socket.SyscallConn()
	if err != nil {
		return original
	}
	ask := originalIPv6
	if local.Is4() { // also on a dual-stack listener
		ask = originalIPv4
	}
	_ = raw.Control(func(fd uintptr) { original = ask(int(fd)) })
	return original
}

// x/sys has no getter for a sockaddr, so these two borrow getters whose results have room for one.

func originalIPv4(fd int) netip.AddrPort {
	result, err := unix.GetsockoptIPv6Mreq(fd, unix.SOL_IP, unix.SO_ORIGINAL_DST)
	if err != nil {
		return netip.AddrPort{}
	}
	sockaddr := result.Multiaddr
	return netip.AddrPortFrom(netip.AddrFrom4([4]byte(sockaddr[4:8])), binary.BigEndian.Uint16(sockaddr[2:4]))
}

func originalIPv6(fd int) netip.AddrPort {
	result, err := unix.GetsockoptIPv6MTUInfo(fd, unix.SOL_IPV6, unix.SO_ORIGINAL_DST) // IP6T_SO_ORIGINAL_DST has the same value
	if err != nil {
		return netip.AddrPort{}
	}
	port := binary.BigEndian.Uint16(binary.NativeEndian.AppendUint16(nil, result.Addr.Port))
	return netip.AddrPortFrom(netip.AddrFrom16(result.Addr.Addr).Unmap(), port)
}
