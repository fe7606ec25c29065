package resolver

import (
	"net/netip"

	"github.com/postern-proxy/postern/rules"
)

// CheckLiteral applies the address rule to a target that is an address, as far
// as that can be done offline. A name passes: its addresses are judged at the dial.
func CheckLiteral(g *rules.Grant) error {
	addr, ok := g.Target().Host.Addr()
	if !ok {
		return nil
	}
	return (&guard{grant: g}).check(netip.AddrPortFrom(addr, g.Target().Port))
}
