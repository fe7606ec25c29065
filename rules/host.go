package rules

import (
	"errors"
	"net"
	"net/netip"
	"strconv"
	"strings"
)

// Host is a DNS name or an IP address in its one canonical spelling. The zero Host is invalid.
type Host struct {
	text    string
	literal bool
}

var (
	errHostName    = errors.New("not a host name: use letters, digits, hyphens and dots (and the xn-- form of an international name)")
	errHostNumeric = errors.New("an address must be written as four decimal numbers, or as IPv6 in brackets with no zone")
	errPort        = errors.New("the port must be a number from 1 to 65535")
)

// ParseHost accepts a name in any case, with or without its final dot, or an
// address without brackets. It refuses the numeric spellings that resolvers
// read in different ways, such as 0x7f.1 and ::ffff:127.0.0.1.
func ParseHost(s string) (Host, error) {
	name := strings.TrimSuffix(s, ".")
	if strings.Contains(s, ":") || isNumber(name[strings.LastIndexByte(name, '.')+1:]) {
		addr, err := netip.ParseAddr(s)
		if err != nil || addr.Zone() != "" || addr.Is4In6() {
			return Host{}, errHostNumeric
		}
		return Host{addr.String(), true}, nil
	}
	if len(name) > 253 {
		return Host{}, errHostName
	}
	for label := range strings.SplitSeq(name, ".") {
		if label == "" || len(label) > 63 || strings.ContainsFunc(label, notInLabel) {
			return Host{}, errHostName
		}
	}
	return Host{text: strings.ToLower(name)}, nil
}

func notInLabel(r rune) bool {
	return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && r != '-' && r != '_'
}

// isNumber reports whether URL parsers take a name that ends in this label for an IPv4 address.
func isNumber(label string) bool {
	if len(label) >= 2 && strings.EqualFold(label[:2], "0x") {
		return strings.Trim(label[2:], "0123456789abcdefABCDEF") == ""
	}
	return label != "" && label[0] <= '9' && strings.Trim(label, "0123456789") == ""
}

// UnmarshalText is ParseHost.
func (h *Host) UnmarshalText(text []byte) (err error) {
	*h, err = ParseHost(string(text))
	return err
}

// String returns the name, or the address without brackets.
func (h Host) String() string { return h.text }

// IsValid reports whether h is not the zero Host.
func (h Host) IsValid() bool { return h.text != "" }

// Addr returns the address, if h is one.
func (h Host) Addr() (netip.Addr, bool) {
	if !h.literal {
		return netip.Addr{}, false
	}
	return netip.MustParseAddr(h.text), true
}

func (h Host) isLocalhost() bool {
	return h.text == "localhost" || h.text == "localhost.localdomain" || strings.HasSuffix(h.text, ".localhost")
}

// Target is where a call goes.
type Target struct {
	Host Host
	Port uint16
	TLS  bool
}

// ParseTarget reads host or host:port. The port defaults to 443 with TLS and to 80 without.
func ParseTarget(authority string, tls bool) (Target, error) {
	t := Target{Port: defaultPort(tls), TLS: tls}
	name := authority
	if colon := strings.LastIndexByte(authority, ':'); colon > strings.LastIndexByte(authority, ']') {
		name = authority[:colon]
		port, err := strconv.ParseUint(authority[colon+1:], 10, 16)
		if err != nil || port == 0 {
			return Target{}, errPort
		}
		t.Port = uint16(port)
	}
	bracketed := strings.HasPrefix(name, "[") && strings.HasSuffix(name, "]")
	if bracketed {
		name = name[1 : len(name)-1]
	}
	if bracketed != strings.Contains(name, ":") {
		return Target{}, errHostNumeric
	}
	var err error
	if t.Host, err = ParseHost(name); err != nil {
		return Target{}, err
	}
	return t, nil
}

func defaultPort(tls bool) uint16 {
	if tls {
		return 443
	}
	return 80
}

// String returns host:port.
func (t Target) String() string { return net.JoinHostPort(t.Host.text, strconv.Itoa(int(t.Port))) }

// Authority is String without the port where that is the default.
func (t Target) Authority() string {
	return strings.TrimSuffix(t.String(), ":"+strconv.Itoa(int(defaultPort(t.TLS))))
}
