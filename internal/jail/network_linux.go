package jail

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// gateway is the jail's one address besides loopback: the dummy address of RFC 7600, which no origin has.
var gateway = netip.AddrFrom4([4]byte{192, 0, 0, 8})

const (
	dnsPort = 53
	// capturePort is one that the command's own servers will not ask for.
	capturePort = 1
)

// openNetwork returns the sockets of a Network, in the order of its fields. The
// namespace has no link but loopback, so the rules only steer: nothing can leave without them.
func openNetwork() (sockets [3]int, err error) {
	if err := routeToLoopback(); err != nil {
		return sockets, fmt.Errorf("setting up loopback: %w", err)
	}
	if err := steer(); err != nil {
		return sockets, fmt.Errorf("loading nftables rules, which needs the modules nf_tables, nft_chain_nat and nft_nat: %w", err)
	}
	var errs [3]error
	sockets[0], errs[0] = listen(unix.SOCK_STREAM, capturePort)
	sockets[1], errs[1] = listen(unix.SOCK_DGRAM, dnsPort)
	sockets[2], errs[2] = listen(unix.SOCK_STREAM, dnsPort)
	return sockets, errors.Join(errs[:]...)
}

func listen(kind, port int) (int, error) {
	socket, err := unix.Socket(unix.AF_INET, kind|unix.SOCK_CLOEXEC, 0)
	if err == nil {
		err = unix.Bind(socket, &unix.SockaddrInet4{Addr: gateway.As4(), Port: port})
	}
	if err == nil && kind == unix.SOCK_STREAM {
		err = unix.Listen(socket, unix.SOMAXCONN)
	}
	return socket, err
}

func routeToLoopback() error {
	lo, err := netlink.LinkByName("lo")
	if err != nil {
		return err
	}
	return errors.Join(
		netlink.LinkSetUp(lo),
		netlink.AddrAdd(lo, &netlink.Addr{IPNet: netlink.NewIPNet(gateway.AsSlice())}),
		netlink.RouteAdd(&netlink.Route{
			LinkIndex: lo.Attrs().Index, Src: gateway.AsSlice(),
			Dst: &net.IPNet{IP: net.IPv4zero, Mask: net.CIDRMask(0, 32)},
		}),
	)
}

func steer() error {
	// The connection stays open, because closing it waits some 20 ms for the kernel.
	conn, err := nftables.New(nftables.AsLasting())
	if err != nil {
		return err
	}
	table := conn.AddTable(&nftables.Table{Family: nftables.TableFamilyIPv4, Name: "postern"})
	chain := conn.AddChain(&nftables.Chain{
		Table: table, Name: "steer", Type: nftables.ChainTypeNAT,
		Hooknum: nftables.ChainHookOutput, Priority: nftables.ChainPriorityNATDest,
	})
	is := func(value ...byte) expr.Any { return &expr.Cmp{Register: 1, Data: value} }
	protocol := &expr.Meta{Key: expr.MetaKeyL4PROTO, Register: 1}
	firstOctet := &expr.Payload{DestRegister: 1, Base: expr.PayloadBaseNetworkHeader, Offset: 16, Len: 1}
	port := &expr.Payload{DestRegister: 1, Base: expr.PayloadBaseTransportHeader, Offset: 2, Len: 2}
	for _, rule := range [][]expr.Any{
		{firstOctet, is(127), &expr.Verdict{Kind: expr.VerdictAccept}},
		sendTo(dnsPort, port, is(0, dnsPort)),
		sendTo(capturePort, protocol, is(unix.IPPROTO_TCP)),
	} {
		conn.AddRule(&nftables.Rule{Table: table, Chain: chain, Exprs: rule})
	}
	return conn.Flush()
}

func sendTo(port uint16, match ...expr.Any) []expr.Any {
	return append(match,
		&expr.Immediate{Register: 1, Data: gateway.AsSlice()},
		&expr.Immediate{Register: 2, Data: binary.BigEndian.AppendUint16(nil, port)},
		&expr.NAT{Type: expr.NATTypeDestNAT, Family: unix.NFPROTO_IPV4, RegAddrMin: 1, RegProtoMin: 2},
	)
}
