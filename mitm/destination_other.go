//go:build !linux

package mitm

import (
	"net"
	"net/netip"
)

// originalDestination is known only on Linux. Elsewhere, steer by DNS.
func originalDestination(net.Conn, netip.Addr) netip.AddrPort { return netip.AddrPort{} }
