package rules

import (
	"errors"
	"iter"
	"strings"
)

// hostPattern is a host and port as a config gives them: exact, or every name below a domain.
type hostPattern struct {
	host     Host
	port     uint16
	wildcard bool
}

func (p *hostPattern) UnmarshalText(text []byte) error {
	authority, wildcard := strings.CutPrefix(string(text), "*.")
	t, err := parseListedTarget(authority, true)
	if err != nil {
		return err
	}
	if wildcard && t.Host.literal {
		return errors.New("a wildcard needs a domain, not an address")
	}
	*p = hostPattern{t.Host, t.Port, wildcard}
	return nil
}

// plainTarget is an entry of plain_http.
type plainTarget Target

func (p *plainTarget) UnmarshalText(text []byte) error {
	if strings.HasPrefix(string(text), "*") {
		return errors.New("plain_http takes exact hosts, not wildcards")
	}
	t, err := parseListedTarget(string(text), false)
	*p = plainTarget(t)
	return err
}

func parseListedTarget(authority string, tls bool) (Target, error) {
	switch {
	case strings.Contains(authority, "/"):
		return Target{}, errors.New("give the host alone, such as api.example.com or api.example.com:8443, with no scheme or path")
	case strings.Contains(authority, "*"):
		return Target{}, errors.New("a wildcard is written *.example.com")
	case strings.Contains(authority, ","):
		return Target{}, errors.New("give one host here; a list is written [a, b]")
	}
	t, err := ParseTarget(authority, tls)
	if err == nil && t.Host.isLocalhost() {
		return Target{}, errors.New("localhost names are always refused: use the address, and list it under addresses")
	}
	return t, err
}

func (p hostPattern) String() string {
	authority := Target{p.host, p.port, true}.Authority()
	if p.wildcard {
		return "*." + authority
	}
	return authority
}

// anyPort is the pattern as the sandbox's DNS sees it.
func (p hostPattern) anyPort() hostPattern { return hostPattern{p.host, 0, p.wildcard} }

// patternsFor yields every pattern that matches, the most specific first.
func patternsFor(host Host, port uint16) iter.Seq[hostPattern] {
	return func(yield func(hostPattern) bool) {
		if !yield(hostPattern{host, port, false}) || host.literal {
			return
		}
		for i, c := range host.text {
			if c == '.' && !yield(hostPattern{Host{text: host.text[i+1:]}, port, true}) {
				return
			}
		}
	}
}
