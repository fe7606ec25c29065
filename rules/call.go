package rules

import (
	"net/http"
	"net/netip"
	"strings"

	"github.com/postern-proxy/postern/internal/refusal"
)

// Arrival is what the sandbox's side learned of a connection before its first request.
type Arrival struct {
	Source      netip.Addr
	Transparent bool
	TLS         bool
	// Connect is the host and port of the CONNECT, if there was one.
	Connect Target
	// ServerName is the TLS server name as sent.
	ServerName string
	// Destination is where a transparent client was connecting to.
	Destination netip.AddrPort
	// Identity is who the client proved to be. Without one, the config's entry for Source decides.
	Identity Identity
}

// An Identity was settled once, when a connection opened or gave its proof. It can lapse, but never becomes another sandbox.
type Identity interface {
	// Caller is asked for each call, and must not block.
	Caller(*Policy) (Caller, error)
}

// Caller says which sandbox the connection is now.
func (a *Arrival) Caller(p *Policy) (Caller, error) {
	if a.Identity != nil && p.job == nil {
		return a.Identity.Caller(p)
	}
	return p.Identify(a.Source)
}

// Target is where the connection seems to be going, for the log. Its Host may be zero.
func (a *Arrival) Target() Target {
	t := Target{a.Connect.Host, a.Connect.Port, a.TLS}
	if a.Transparent {
		t.Host, _ = ParseHost(a.ServerName)
		t.Port = a.Destination.Port()
	}
	return t
}

// Call is a request reduced to one canonical target.
type Call struct {
	caller Caller
	target Target
	method method
	uri    string // path and query, as sent
	header http.Header
}

// Target is where the call goes.
func (c Call) Target() Target { return c.target }

func (c Call) path() string {
	path, _, _ := strings.Cut(c.uri, "?")
	return path
}

// NewCall checks that a server's request names one target in a way that every
// origin reads alike. Once the target is known, it is in the Call even beside an error.
func NewCall(caller Caller, from *Arrival, r *http.Request) (Call, error) {
	call := Call{caller: caller, header: r.Header}
	var err error
	if call.target, call.uri, err = targetOf(from, r); err != nil {
		return call, err
	}
	if call.method, err = methodOf(r); err != nil {
		return call, err
	}
	switch {
	case call.target.Host.isLocalhost():
		return call, &Refusal{Code: refusal.HostNotAllowed, What: "localhost names are never reached through Postern"}
	case strings.ContainsFunc(call.uri, func(r rune) bool { return r <= ' ' || r == '#' || r == 0x7f }):
		return call, malformed("the URL holds a space, a control character or a fragment")
	case hasDotSegment(call.path()):
		return call, malformed("the path holds a . or .. segment")
	}
	return call, nil
}

func malformed(what string) error { return &Refusal{Code: refusal.RequestMalformed, What: what} }

func targetOf(from *Arrival, r *http.Request) (Target, string, error) {
	uri, tls, direct := r.RequestURI, from.TLS, from.Transparent || from.Connect.Host.IsValid()
	if !strings.HasPrefix(uri, "/") {
		var authority string
		var ok bool
		if tls, authority, uri, ok = splitURL(uri); !ok || !strings.EqualFold(authority, r.Host) {
			return Target{}, "", malformed("the request target is neither a path nor an http or https URL without userinfo")
		}
	} else if !direct {
		return Target{}, "", malformed("this is a proxy port: send CONNECT or a full URL, for example by setting HTTPS_PROXY")
	}
	t, err := ParseTarget(r.Host, tls)
	if err != nil {
		return Target{}, "", malformed("the host is not valid: " + err.Error())
	}
	// HTTP/2 can carry a Host header beside its authority.
	for _, host := range r.Header["Host"] {
		if !strings.EqualFold(host, r.Host) {
			return t, "", errMismatch()
		}
	}
	if direct && !from.agreesWith(t) {
		return t, "", errMismatch()
	}
	return t, uri, nil
}

func errMismatch() error {
	return &Refusal{Code: refusal.HostMismatch, What: "the request names another host, port or scheme than the connection it came on"}
}

func (a *Arrival) agreesWith(t Target) bool {
	if t.TLS != a.TLS {
		return false
	}
	if a.ServerName != "" && a.ServerName != t.Host.text {
		if name, _ := ParseHost(a.ServerName); name != t.Host {
			return false
		}
	}
	if !a.Transparent {
		return t.Host == a.Connect.Host && t.Port == a.Connect.Port
	}
	addr, literal := t.Host.Addr()
	return t.Port == a.Destination.Port() && (!literal || addr == a.Destination.Addr().Unmap())
}

// splitURL takes an absolute http or https URL apart and changes no byte, but for giving an empty path its slash.
func splitURL(url string) (tls bool, authority, uri string, ok bool) {
	scheme, authority, found := strings.Cut(url, "://")
	tls = strings.EqualFold(scheme, "https")
	if end := strings.IndexAny(authority, "/?#"); end >= 0 {
		authority, uri = authority[:end], authority[end:]
	}
	if !strings.HasPrefix(uri, "/") {
		uri = "/" + uri
	}
	return tls, authority, uri, found && (tls || strings.EqualFold(scheme, "http"))
}

func methodOf(r *http.Request) (method, error) {
	upgrade := r.Header["Upgrade"]
	switch {
	case isForbiddenMethod(r.Method) || method(r.Method) == webSocket:
		return "", &Refusal{Code: refusal.RequestNotAllowed, What: "the " + r.Method + " method is never allowed"}
	case upgrade == nil:
		return method(r.Method), nil
	case len(upgrade) > 1 || !strings.EqualFold(upgrade[0], "websocket"):
		return "", &Refusal{Code: refusal.RequestNotAllowed, What: "upgrades other than WebSocket are never allowed"}
	case r.Method != http.MethodGet || r.ContentLength != 0 || r.ProtoMajor != 1:
		return "", malformed("a WebSocket starts with an HTTP/1.1 GET that has no body")
	}
	return webSocket, nil
}

// isForbiddenMethod names the methods that echo a request back, credential and all, or open a tunnel.
func isForbiddenMethod(m string) bool {
	return strings.EqualFold(m, "TRACE") || strings.EqualFold(m, "TRACK") || strings.EqualFold(m, "CONNECT")
}
