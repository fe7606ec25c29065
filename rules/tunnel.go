package rules

import (
	"hash/crc32"
	"net/netip"
	"slices"

	"github.com/postern-proxy/postern/internal/refusal"
)

const tunnelMethod method = "TUNNEL"

// tunnels finds the routes whose bytes Postern relays unread.
type tunnels struct {
	ports map[uint16]bool
	// A protocol with no server name is told by the address that the sandbox's DNS gave for the host.
	addresses map[Host]netip.Addr
	hosts     map[netip.Addr]Host
}

func (p *Policy) addTunnel(r *Route) error {
	if len(p.byHost[r.host]) > 1 {
		return r.line.Errorf("%q is a tunnel, so it can have no other route", r.host)
	}
	t := &p.tunnels
	if t.ports == nil {
		*t = tunnels{map[uint16]bool{}, map[Host]netip.Addr{}, map[netip.Addr]Host{}}
	}
	t.ports[r.host.port] = true
	// A listener on the route's own port means DNS steering, where no made-up address leads to Postern.
	steered := slices.ContainsFunc(p.settings.Listen.Transparent, func(l netip.AddrPort) bool { return l.Port() == r.host.port })
	if host := r.host.host; !r.host.wildcard && !host.literal && !steered && !t.addresses[host].IsValid() {
		if len(t.hosts) >= 1<<16 {
			return r.line.Errorf("there are more than 65,536 tunnels")
		}
		t.assign(host)
	}
	return nil
}

// assign picks from 198.18.0.0/15 by the name, so that replicas and reloads agree.
func (t *tunnels) assign(host Host) {
	for n := crc32.ChecksumIEEE([]byte(host.text)); ; n++ {
		addr := netip.AddrFrom4([4]byte{198, 18 | byte(n>>16&1), byte(n >> 8), byte(n)})
		if last := byte(n); last != 0 && last != 255 && !t.hosts[addr].IsValid() {
			t.addresses[host], t.hosts[addr] = addr, host
			return
		}
	}
}

// TunnelsOn reports whether any tunnel route uses the port.
func (p *Policy) TunnelsOn(port uint16) bool { return p.tunnels.ports[port] }

// TunnelAddress is the made-up address that the sandbox's DNS gives for a tunnel's host.
func (p *Policy) TunnelAddress(host Host) (netip.Addr, bool) {
	addr, ok := p.tunnels.addresses[host]
	return addr, ok
}

// DecideTunnel grants a connection on a tunnel route. It returns neither a
// Grant nor an error if the connection is not for one, and should be served as HTTP.
func (p *Policy) DecideTunnel(from *Arrival) (*Grant, error) {
	target := from.Target()
	if from.Transparent && !target.Host.IsValid() {
		addr := from.Destination.Addr().Unmap()
		if target.Host = p.tunnels.hosts[addr]; !target.Host.IsValid() {
			target.Host = Host{addr.String(), true}
		}
	}
	routes := p.routesFor(target)
	if len(routes) == 0 || !routes[0].tunnel {
		return nil, nil
	}
	caller, err := from.Caller(p)
	if err != nil {
		return nil, err
	}
	return tunnelGrant(caller, routes[0], target)
}

func tunnelGrant(caller Caller, route *Route, target Target) (*Grant, error) {
	if !caller.mayUse(route) || target.Host.isLocalhost() {
		return nil, errNoRoute(target, "sandboxes[].routes")
	}
	target.TLS = false
	return &Grant{call: Call{caller: caller, target: target, method: tunnelMethod}, route: route}, nil
}

// CheckServerName refuses a tunnel whose TLS handshake asks for another host.
func (g *Grant) CheckServerName(name string) error {
	if host, _ := ParseHost(name); name != "" && host != g.call.target.Host {
		return &Refusal{Code: refusal.HostMismatch, What: "the TLS server name is not the tunnel's host"}
	}
	return nil
}
