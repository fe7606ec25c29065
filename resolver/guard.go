package resolver

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/rules"
)

// reservation is what Options.Reserved lists for one port.
type reservation struct {
	addrs []netip.Addr // an unspecified one stands for all of this machine's
	names []string
}

func parseReserved(entries []string) (map[uint16]reservation, error) {
	byPort := make(map[uint16]reservation)
	for _, entry := range entries {
		host, portText, splitErr := net.SplitHostPort(entry)
		port, portErr := strconv.ParseUint(portText, 10, 16)
		if splitErr != nil || portErr != nil {
			return nil, fmt.Errorf("reserved address %q is not host:port", entry)
		}
		if host == "" {
			host = "::"
		}
		r := byPort[uint16(port)]
		if addr, err := netip.ParseAddr(host); err == nil {
			r.addrs = append(r.addrs, addr.WithZone("").Unmap())
		} else {
			r.names = append(r.names, strings.ToLower(strings.TrimSuffix(host, ".")))
		}
		byPort[uint16(port)] = r
	}
	return byPort, nil
}

// guard decides which addresses one new connection may go to.
type guard struct {
	grant    *rules.Grant
	own      []netip.Addr
	reserved []netip.Addr // on the grant's port
}

// vet looks up the grant's host. It returns the addresses only if every one of
// them may be dialled, along with the guard that said so.
func (d *dialer) vet(ctx context.Context, g *rules.Grant) ([]netip.Addr, *guard, error) {
	target := g.Target()
	reserved := d.reserved[target.Port]
	if slices.Contains(reserved.names, target.Host.String()) {
		return nil, nil, notPublic(Reserved)
	}
	addrs, err := d.names.lookup(ctx, target.Host.String())
	if err != nil {
		return nil, nil, err
	}
	own, err := d.ownAddrs()
	if err != nil {
		return nil, nil, unreachable("cannot list this machine's addresses")
	}
	gd := &guard{grant: g, own: own, reserved: slices.Clone(reserved.addrs)}
	// Only dials that `addresses` opens wait for Vault's name, so that its
	// failure leaves the public routes on the same port alone.
	if slices.ContainsFunc(addrs, gd.opens) {
		for _, name := range reserved.names {
			found, err := d.names.lookup(ctx, name)
			if err != nil {
				return nil, nil, addressRefusal("a reserved name on this port did not resolve", "upstream.hosts")
			}
			gd.reserved = append(gd.reserved, found...)
		}
	}
	if err := gd.checkAll(addrs); err != nil {
		return nil, nil, err
	}
	return addrs, gd, nil
}

func (gd *guard) checkAll(addrs []netip.Addr) error {
	for _, addr := range addrs {
		if err := gd.check(netip.AddrPortFrom(addr, gd.grant.Target().Port)); err != nil {
			return err
		}
	}
	return nil
}

func (gd *guard) check(to netip.AddrPort) error {
	if err := gd.grant.Check(); err != nil {
		return err
	}
	addr := to.Addr()
	class := Classify(addr, gd.own...)
	switch {
	case to.Port() != gd.grant.Target().Port:
		return notPublic(Invalid)
	case slices.ContainsFunc(readings(addr), gd.isReserved):
		return notPublic(Reserved)
	case class == Public, gd.opens(addr):
		return nil
	default:
		return notPublic(class)
	}
}

// opens reports whether addr needs the route's `addresses`, and has it.
func (gd *guard) opens(addr netip.Addr) bool {
	return Classify(addr, gd.own...).Openable() && gd.grant.Opens(addr.Unmap())
}

func (gd *guard) isReserved(addr netip.Addr) bool {
	local := addr.IsLoopback() || slices.Contains(gd.own, addr)
	return slices.Contains(gd.reserved, addr) || local && slices.ContainsFunc(gd.reserved, netip.Addr.IsUnspecified)
}

// interfaceAddrs is asked for each new connection: interfaces come and go with sandboxes.
func interfaceAddrs() ([]netip.Addr, error) {
	assigned, err := net.InterfaceAddrs()
	var own []netip.Addr
	for _, a := range assigned {
		if network, ok := a.(*net.IPNet); ok {
			own = append(own, fromIP(network.IP))
		}
	}
	return own, err
}

// fromIP returns ip unmapped, or the zero Addr if it is not an address.
func fromIP(ip net.IP) netip.Addr {
	addr, _ := netip.AddrFromSlice(ip)
	return addr.Unmap()
}

func notPublic(class Class) error {
	key := ""
	if class.Openable() {
		key = "routes[].addresses"
	}
	return addressRefusal("address class: "+class.String(), key)
}

func addressRefusal(cause, key string) error {
	return &refusal.Error{
		Code: refusal.AddressNotPublic, What: "the host has an address that is not public", Key: key, Cause: cause,
	}
}
