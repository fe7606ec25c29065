package resolver

import (
	"net/netip"
	"slices"

	"code.dny.dev/ssrf"
)

// Class says what kind of place an address leads to. Only [Public] is dialled
// without a route's `addresses`.
type Class uint8

// The classes after Invalid are in order of severity: an address that can be
// read in several ways takes the last class that applies.
const (
	Invalid     Class = iota // the zero address, or one with a zone
	Public                   // on the internet
	Special                  // in IANA's special-purpose tables, or IPv6 outside 2000::/3
	Private                  // RFC 1918 and unique local
	ThisMachine              // assigned to one of this machine's interfaces
	Loopback
	Unspecified // reaches this machine when dialled
	Multicast   // and broadcast
	LinkLocal
	Metadata // a cloud's instance services
	Reserved // listed in Options.Reserved; it depends on the port, so Classify never returns it
)

var classNames = [...]string{
	Invalid: "invalid", Public: "public", Special: "special-purpose", Private: "private",
	ThisMachine: "this machine", Loopback: "loopback", Unspecified: "unspecified",
	Multicast: "multicast", LinkLocal: "link-local", Metadata: "cloud metadata", Reserved: "reserved",
}

// String returns a fixed phrase, fit for a log or a metric label.
func (c Class) String() string {
	if int(c) >= len(classNames) {
		c = Invalid
	}
	return classNames[c]
}

// Openable reports whether a route's `addresses` can open the class.
func (c Class) Openable() bool { return c >= Special && c <= Loopback }

var (
	metadata = []netip.Prefix{
		netip.MustParsePrefix("169.254.169.254/32"),     // nearly every cloud
		netip.MustParsePrefix("169.254.170.0/24"),       // AWS task and pod credentials
		netip.MustParsePrefix("fd00:ec2::/32"),          // AWS
		netip.MustParsePrefix("fd20:ce::254/128"),       // Google Cloud
		netip.MustParsePrefix("168.63.129.16/32"),       // Azure's wire server, in public space
		netip.MustParsePrefix("100.100.100.200/32"),     // Alibaba Cloud
		netip.MustParsePrefix("192.0.0.192/32"),         // Oracle Cloud Classic
		netip.MustParsePrefix("fd00:c1::a9fe:a9fe/128"), // Oracle Cloud
		netip.MustParsePrefix("fd00:a9fe:a9fe::1/128"),  // Akamai
		netip.MustParsePrefix("fd00:42::42/128"),        // Scaleway
	}
	thisNetwork = netip.MustParsePrefix("0.0.0.0/8")
	broadcast   = netip.MustParseAddr("255.255.255.255")

	sixToFour  = netip.MustParsePrefix("2002::/16")
	teredo     = netip.MustParsePrefix("2001::/32")
	localNAT64 = netip.MustParsePrefix("64:ff9b:1::/48")
	compatible = netip.MustParsePrefix("::/96")
	translated = netip.MustParsePrefix("::ffff:0:0:0/96")
)

// Classify returns the class of addr on a machine whose interfaces have the
// unmapped addresses own. Mapped, NAT64, 6to4, Teredo and ISATAP forms are
// judged by the IPv4 address inside.
func Classify(addr netip.Addr, own ...netip.Addr) Class {
	if !addr.IsValid() || addr.Zone() != "" {
		return Invalid
	}
	class := Public
	for _, a := range readings(addr) {
		class = max(class, classifyLiteral(a, own))
	}
	return class
}

func classifyLiteral(a netip.Addr, own []netip.Addr) Class {
	switch {
	case within(metadata, a):
		return Metadata
	case a.IsLinkLocalUnicast():
		return LinkLocal
	case a.IsMulticast(), a == broadcast:
		return Multicast
	case a.IsUnspecified(), thisNetwork.Contains(a):
		return Unspecified
	case a.IsLoopback():
		return Loopback
	case slices.Contains(own, a):
		return ThisMachine
	case a.IsPrivate():
		return Private
	case ssrf.IPv6NAT64Prefix.Contains(a), sixToFour.Contains(a), teredo.Contains(a):
		return Public // only a wrapper: the reading inside decides
	case within(ssrf.IPv4DeniedPrefixes, a), within(ssrf.IPv6DeniedPrefixes, a),
		a.Is6() && !ssrf.IPv6GlobalUnicast.Contains(a):
		return Special
	default:
		return Public
	}
}

// readings returns addr and each IPv4 address to which a translator or a
// tunnel might deliver it.
func readings(addr netip.Addr) []netip.Addr {
	addr = addr.Unmap()
	all := []netip.Addr{addr}
	if !addr.Is6() || addr.IsLoopback() {
		return all
	}
	b := addr.As16()
	at := func(i, j, k, l int) netip.Addr { return netip.AddrFrom4([4]byte{b[i], b[j], b[k], b[l]}) }
	last := at(12, 13, 14, 15)
	switch {
	case ssrf.IPv6NAT64Prefix.Contains(addr), compatible.Contains(addr), translated.Contains(addr):
		all = append(all, last)
	case sixToFour.Contains(addr):
		all = append(all, at(2, 3, 4, 5))
	case teredo.Contains(addr): // the server, then the client
		all = append(all, at(4, 5, 6, 7), netip.AddrFrom4([4]byte{^b[12], ^b[13], ^b[14], ^b[15]}))
	case localNAT64.Contains(addr):
		// The site chooses among RFC 6052's layouts; the unused ones read as padding.
		layouts := []netip.Addr{at(6, 7, 9, 10), at(7, 9, 10, 11), at(9, 10, 11, 12), last}
		all = append(all, slices.DeleteFunc(layouts, thisNetwork.Contains)...)
	}
	if isatap := b[8]&^0x03 == 0 && b[9] == 0 && b[10] == 0x5e && b[11] == 0xfe; isatap {
		all = append(all, last)
	}
	return all
}

func within(prefixes []netip.Prefix, a netip.Addr) bool {
	return slices.ContainsFunc(prefixes, func(p netip.Prefix) bool { return p.Contains(a) })
}
