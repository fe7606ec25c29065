package resolver

import (
	"errors"
	"fmt"
	"net"
	"net/netip"

	"golang.org/x/net/ipv4"
	"golang.org/x/net/ipv6"
)

const controlSize = 128 // holds both families' packet information

// datagramSocket replies from the address at which each query arrived. On a
// wildcard socket the kernel might choose another, which neither the client nor
// a REDIRECT's connection tracking would recognise.
type datagramSocket struct {
	conn  *net.UDPConn
	bound netip.Addr
}

func newDatagramSocket(packets net.PacketConn) (datagramSocket, error) {
	conn, ok := packets.(*net.UDPConn)
	if !ok {
		return datagramSocket{}, fmt.Errorf("the DNS server needs a UDP socket, not %T", packets)
	}
	socket := datagramSocket{conn, addrOf(conn.LocalAddr())}
	if socket.bound.IsUnspecified() {
		// The socket may be of either family, or of both.
		err4 := ipv4.NewPacketConn(conn).SetControlMessage(ipv4.FlagDst, true)
		err6 := ipv6.NewPacketConn(conn).SetControlMessage(ipv6.FlagDst, true)
		if err4 != nil && err6 != nil {
			return datagramSocket{}, fmt.Errorf("asking for DNS queries' local addresses: %w", errors.Join(err4, err6))
		}
	}
	return socket, nil
}

func (s datagramSocket) receive(packet, control []byte) (n int, source netip.AddrPort, local netip.Addr, err error) {
	n, controlLen, _, source, err := s.conn.ReadMsgUDPAddrPort(packet, control)
	if err != nil {
		return 0, source, local, err
	}
	var info4 ipv4.ControlMessage
	var info6 ipv6.ControlMessage
	switch control = control[:controlLen]; {
	case info4.Parse(control) == nil && info4.Dst != nil:
		local = fromIP(info4.Dst)
	case info6.Parse(control) == nil && info6.Dst != nil:
		local = fromIP(info6.Dst)
	default:
		local = s.bound
	}
	return n, source, local, nil
}

// send reports no failure: the client asks again.
func (s datagramSocket) send(reply []byte, local netip.Addr, to netip.AddrPort) {
	var control []byte
	switch {
	case local == s.bound:
	case local.Is4():
		control = (&ipv4.ControlMessage{Src: local.AsSlice()}).Marshal()
	default:
		control = (&ipv6.ControlMessage{Src: local.AsSlice()}).Marshal()
	}
	if _, _, err := s.conn.WriteMsgUDPAddrPort(reply, control, to); err != nil && control != nil {
		// Not every system takes an IPv4 source on a dual-stack socket.
		_, _ = s.conn.WriteToUDPAddrPort(reply, to)
	}
}
