// Package capture writes and loads the nftables rules that make Postern the
// only way out for the sandboxes behind one network interface.
package capture

import (
	_ "embed"
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"text/template"
)

// Interface is the name of a network interface, safe to put in a ruleset.
type Interface struct{ name string }

// Linux allows more, but in nftables a quote ends the name and * is a wildcard.
var interfaceName = regexp.MustCompile(`^\w[\w.-]{0,14}$`)

// ParseInterface checks a name. The interface need not exist.
func ParseInterface(name string) (Interface, error) {
	if !interfaceName.MatchString(name) {
		return Interface{}, fmt.Errorf("%q is not an interface name: use 1 to 15 letters, digits and _ . -", name)
	}
	if name == "lo" {
		return Interface{}, errors.New(`capturing "lo" would cut this machine off from itself: name the sandboxes' interface`)
	}
	return Interface{name}, nil
}

func (i Interface) String() string { return i.name }

// Table returns the family and name of the interface's own nftables table.
func (i Interface) Table() string { return "inet postern_" + i.name }

// removal declares the table first, so that deleting it cannot fail.
func (i Interface) removal() string {
	return fmt.Sprintf("table %s\ndelete table %[1]s\n", i.Table())
}

// Listeners are where Postern takes captured traffic. DNS is zero if it is off.
type Listeners struct {
	Transparent []netip.AddrPort
	DNS         netip.AddrPort
}

//go:embed table.nft
var tableText string

var table = template.Must(template.New("table").Parse(tableText))

// Ruleset returns input for nft -f that creates or replaces the interface's
// table in one transaction.
func Ruleset(iface Interface, to Listeners) (string, error) {
	if err := to.check(); err != nil {
		return "", err
	}
	var text strings.Builder
	text.WriteString(iface.removal())
	err := table.Execute(&text, struct {
		Interface        Interface
		Transparent, DNS []target
	}{iface, targets(to.Transparent...), targets(to.DNS)})
	return text.String(), err
}

func (l Listeners) check() error {
	const unreachable = "%s: redirected traffic cannot reach %s: use a fixed port on 0.0.0.0, [::] or the interface's own address, not loopback or link-local"
	switch {
	case len(l.Transparent) == 0:
		return errors.New(`listen.transparent is not set, so captured traffic has nowhere to go: set it to "[::]:3129"`)
	case !slices.ContainsFunc(l.Transparent, reachable):
		return fmt.Errorf(unreachable, "listen.transparent", l.Transparent[0])
	case l.DNS.IsValid() && !reachable(l.DNS):
		return fmt.Errorf(unreachable, "listen.dns", l.DNS)
	}
	return nil
}

func reachable(listener netip.AddrPort) bool {
	addr := listener.Addr()
	return listener.Port() != 0 && addr.Zone() == "" && (addr.IsUnspecified() || addr.IsGlobalUnicast())
}

// target is the listener that takes one address family's traffic.
type target struct {
	Family string // as nftables spells it: ipv4 or ipv6
	Header string // likewise: ip or ip6
	netip.AddrPort
}

// targets picks the first reachable listener of each family. Postern binds
// [::] for both families, and 0.0.0.0 for IPv4 alone.
func targets(listeners ...netip.AddrPort) []target {
	var picked []target
	pick := func(family, header string, serves func(netip.Addr) bool) {
		for _, listener := range listeners {
			if addr := listener.Addr().Unmap(); reachable(listener) && serves(addr) {
				picked = append(picked, target{family, header, netip.AddrPortFrom(addr, listener.Port())})
				return
			}
		}
	}
	pick("ipv4", "ip", func(addr netip.Addr) bool { return addr.Is4() || addr.IsUnspecified() })
	pick("ipv6", "ip6", netip.Addr.Is6)
	return picked
}
