package rules

import (
	"net/http"
	"strings"

	"github.com/postern-proxy/postern/internal/refusal"
)

// IsHopByHop reports whether a header, named in canonical form, describes one connection and so is never passed on.
func IsHopByHop(name string) bool {
	switch name {
	case "Connection", "Keep-Alive", "Proxy-Connection", "Proxy-Authenticate", "Proxy-Authorization",
		"Te", "Trailer", "Transfer-Encoding", "Upgrade", "Http2-Settings":
		return true
	}
	return false
}

// foldHeader reads a name as CGI-style servers do, to which X_Api_Key is X-Api-Key.
func foldHeader(name string) string { return string(appendFolded(nil, name)) }

func appendFolded(folded []byte, name string) []byte {
	for i := range len(name) {
		c := name[i]
		if c == '_' || c == '.' {
			c = '-'
		} else if 'A' <= c && c <= 'Z' {
			c += 'a' - 'A'
		}
		folded = append(folded, c)
	}
	return folded
}

// isOverride reports whether servers take the header in place of the request's method, host or path.
func isOverride(name string) bool {
	switch string(appendFolded(make([]byte, 0, 64), name)) {
	case "x-http-method-override", "x-http-method", "x-method-override", "x-original-method", "x-forwarded-method",
		"x-original-url", "x-original-uri", "x-rewrite-url", "x-override-url", "x-forwarded-uri", "x-forwarded-url",
		"x-forwarded-path", "x-forwarded-prefix", "x-envoy-original-path",
		"x-forwarded-host", "x-original-host", "x-http-host-override", "x-host":
		return true
	}
	return false
}

// keySuffixes end the names of the headers that services take keys in.
var keySuffixes = []string{
	"api-key", "apikey", "api-token", "auth-key", "auth-token", "access-token", "private-token", "job-token",
	"security-token", "subscription-key", "vault-token", "authorization",
}

// displaces reports whether a sandbox's header is a way to authenticate, and so gives way to the credential.
func (c *Credential) displaces(name string) bool {
	if c == nil {
		return false
	}
	folded := appendFolded(make([]byte, 0, 64), name)
	for _, suffix := range keySuffixes {
		if len(folded) >= len(suffix) && string(folded[len(folded)-len(suffix):]) == suffix {
			return true
		}
	}
	return string(folded) == "cookie" || sameHeader(name, c.Header)
}

func sameHeader(a, b string) bool {
	return len(a) == len(b) && string(appendFolded(make([]byte, 0, 64), a)) == string(appendFolded(make([]byte, 0, 64), b))
}

// checkPlaceholders refuses a call that seems to expect a secret anywhere but where the credential goes.
func (c *Credential) checkPlaceholders(header http.Header) error {
	for name, values := range header {
		for _, value := range values {
			if name == c.Header {
				value = strings.ReplaceAll(value, placeholder, "")
			}
			if strings.Contains(value, "${") {
				return &Refusal{
					Code: refusal.PlaceholderNotAllowed,
					What: "the " + name + " header holds a ${...} placeholder; Postern fills ${secret} in " + c.Header + " and nothing else",
					Key:  "routes[].credential.header",
				}
			}
		}
	}
	return nil
}

func checkOverrides(header http.Header) error {
	for name := range header {
		if isOverride(name) {
			return &Refusal{Code: refusal.RequestNotAllowed, What: "the " + name + " header could change the method or URL that the route allows"}
		}
	}
	return nil
}
