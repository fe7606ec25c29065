package mitm

import (
	"net"
	"net/netip"
)

// destination is where the client meant to connect. Unless the firewall
// redirected it, that is the local address, to which DNS steered it.
func destination(c net.Conn) netip.AddrPort {
	local := addrPort(c.LocalAddr())
	if original := originalDestination(c, local.Addr()); original.IsValid() {
		return original
	}
	return local
}

// addrPort returns the form that rules compare: unmapped, with no zone. It is zero for other networks than TCP.
func addrPort(addr net.Addr) netip.AddrPort {
	tcp, _ := addr.(*net.TCPAddr)
	ap := tcp.AddrPort()
	return netip.AddrPortFrom(ap.Addr().Unmap().WithZone(""), ap.Port())
}
