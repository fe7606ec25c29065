package rules

import (
	"errors"
	"math"
	"net/http"
	"net/netip"
	"net/url"
	"regexp"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"golang.org/x/net/http/httpguts"
)

// The config's scalar types. Each accepts a value as people type it, or says what it expected.

type duration time.Duration

func (d *duration) UnmarshalText(text []byte) error {
	parsed, err := time.ParseDuration(strings.ToLower(strings.ReplaceAll(string(text), " ", "")))
	if err != nil || parsed <= 0 {
		return errors.New("expected a time above zero with its unit, such as 30s, 10m or 1h")
	}
	*d = duration(parsed)
	return nil
}

type size int64

func (s *size) UnmarshalText(text []byte) error {
	parsed, err := humanize.ParseBytes(string(text))
	// A comma is a decimal point to some and a separator to others.
	if err != nil || parsed == 0 || parsed > math.MaxInt64/2 || strings.Contains(string(text), ",") {
		return errors.New("expected a size above zero with no comma, such as 512KiB, 8MiB or 1.5 GB")
	}
	*s = size(parsed)
	return nil
}

// method is an HTTP method in upper case, or webSocket.
type method string

const webSocket method = "WEBSOCKET"

func (m *method) UnmarshalText(text []byte) error {
	*m = method(strings.ToUpper(string(text)))
	switch {
	case *m == "" || strings.Trim(string(*m), "ABCDEFGHIJKLMNOPQRSTUVWXYZ-") != "":
		return errors.New("expected one method; a list is written [GET, POST], and leaving methods out allows any")
	case isForbiddenMethod(string(*m)):
		return errors.New("this method is always refused")
	}
	return nil
}

// network is an address range, or one address.
type network struct{ netip.Prefix }

func (n *network) UnmarshalText(text []byte) error {
	prefix, err := netip.ParsePrefix(string(text))
	if addr, addrErr := netip.ParseAddr(string(text)); addrErr == nil && addr.Zone() == "" {
		prefix, err = addr.Prefix(addr.BitLen())
	}
	switch {
	case err != nil || prefix.Addr().Is4In6():
		return errors.New("expected an address or a range, such as 10.2.0.5 or 10.2.0.0/16")
	case prefix != prefix.Masked():
		return errors.New("write the range as " + prefix.Masked().String() + ", or the one address with no /")
	}
	n.Prefix = prefix
	return nil
}

// listenAddress is where a listener binds. "off" gives the zero address.
type listenAddress struct{ netip.AddrPort }

func (l *listenAddress) UnmarshalText(text []byte) (err error) {
	s := strings.ToLower(string(text))
	switch {
	case s == "off":
		l.AddrPort = netip.AddrPort{}
		return nil
	case strings.HasPrefix(s, ":"):
		s = "0.0.0.0" + s
	case strings.HasPrefix(s, "localhost:"):
		s = "127.0.0.1" + strings.TrimPrefix(s, "localhost")
	}
	if l.AddrPort, err = netip.ParseAddrPort(s); err != nil {
		return errors.New(`expected an address and port, such as 127.0.0.1:3128 or "[::]:3128", or off`)
	}
	return nil
}

// nameServer is a DNS server's address, on port 53 unless one is given.
type nameServer struct{ netip.AddrPort }

func (n *nameServer) UnmarshalText(text []byte) (err error) {
	if addr, err := netip.ParseAddr(string(text)); err == nil {
		n.AddrPort = netip.AddrPortFrom(addr, 53)
		return nil
	}
	if n.AddrPort, err = netip.ParseAddrPort(string(text)); err != nil {
		return errors.New("expected an address with an optional port, such as 10.0.0.2 or 10.0.0.2:5353")
	}
	return nil
}

// serverURL is where a server that Postern itself uses is.
type serverURL struct{ url *url.URL }

func (s *serverURL) UnmarshalText(text []byte) (err error) {
	if s.url, err = url.Parse(string(text)); err != nil || s.url.Host == "" || s.url.Scheme != "https" && s.url.Scheme != "http" {
		return errors.New("expected a URL such as https://server.example.com:8200")
	}
	if s.url.User != nil {
		return errors.New("a password belongs in a file, not in the config")
	}
	return nil
}

// label names a route or a sandbox in logs and metrics.
type label string

func (l *label) UnmarshalText(text []byte) error {
	*l = label(text)
	if len(text) == 0 || len(text) > 260 || !isPrintableASCII(string(text)) {
		return errors.New("a name is 1 to 260 printable ASCII characters")
	}
	return nil
}

// variable is the name of an environment variable.
type variable string

var variableForm = regexp.MustCompile(`^[A-Za-z_]\w*$`)

func (v *variable) UnmarshalText(text []byte) error {
	if *v = variable(text); !variableForm.Match(text) {
		return errors.New("expected a variable's name alone, such as EXAMPLE_API_KEY")
	}
	return nil
}

// headerName is a header that a config may set.
type headerName string

func (h *headerName) UnmarshalText(text []byte) error {
	*h = headerName(text)
	switch name := foldHeader(string(text)); {
	case !httpguts.ValidHeaderFieldName(name):
		return errors.New("not a header name")
	case name == "host" || name == "content-length" || IsHopByHop(http.CanonicalHeaderKey(name)):
		return errors.New("this header belongs to the connection")
	}
	return nil
}

func isPrintableASCII(s string) bool {
	return !strings.ContainsFunc(s, func(r rune) bool { return r < ' ' || r > '~' })
}
