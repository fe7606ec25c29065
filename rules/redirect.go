package rules

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"github.com/postern-proxy/postern/internal/refusal"
)

const (
	maxHops          = 5
	redirectLifetime = 10 * time.Minute
)

// Redirects remembers the redirects that each sandbox was handed: how many
// hops led to a URL, and whether redirect_to opened it. The zero value opens nothing.
type Redirects struct {
	Passes Passes

	chains atomic.Pointer[chains] // nil until the first redirect
}

// Passes keeps which route opened a URL to a caller, where every replica can find it. Its errors are refusals.
type Passes interface {
	Keep(caller, url, route string, ttl time.Duration) error
	// Find returns "" if there is no pass.
	Find(caller, url string) (route string, err error)
}

// place is a URL without the escapes that clients add or remove as they follow a Location, which change no meaning.
type place struct {
	target Target
	uri    string
}

func placeOf(t Target, uri string) place {
	return place{t, unescape(strings.TrimSuffix(uri, "?"), func(c byte) bool { return !strings.ContainsRune(`:/\?#@!$&()*+,;=%`, rune(c)) })}
}

// urlDigest stands for a URL, which is often signed and can be long.
type urlDigest [sha256.Size]byte

func (p place) digest() urlDigest {
	return sha256.Sum256([]byte(p.target.scheme() + "://" + p.target.String() + p.uri))
}

func (d urlDigest) String() string { return hex.EncodeToString(d[:]) }

// Decide is [Policy.Decide], but also grants a URL that a redirect opened to this sandbox.
func (m *Redirects) Decide(p *Policy, call Call) (*Grant, error) {
	grant, err := p.Decide(call)
	if err != nil || grant.route == p.observed {
		switch pass, failure := m.findPass(p, call); {
		case pass != nil:
			grant, err = &Grant{call: call, route: pass, byPass: true}, checkOverrides(call.header)
		case failure != nil && err != nil:
			err = failure
		}
	}
	if err != nil {
		return nil, err
	}
	if known := m.chains.Load(); known != nil {
		grant.hops = known.take(call.caller.party, placeOf(call.target, call.uri))
	}
	return grant, nil
}

// findPass returns the route that opened the call's URL, if it would still do so.
// Only a call that some route could have opened costs a look in the store.
func (m *Redirects) findPass(p *Policy, call Call) (*Route, error) {
	if m.Passes == nil || !call.method.isFetch() || p.checkPlain(call.target) != nil {
		return nil, nil
	}
	openers := p.openers(call.caller, call.target)
	if openers == nil {
		return nil, nil
	}
	name, err := m.Passes.Find(call.caller.ID(), placeOf(call.target, call.uri).digest().String())
	if err != nil || name == "" {
		return nil, err
	}
	for _, r := range openers {
		if r.passName() == name {
			return r, nil
		}
	}
	return nil, nil
}

// openers returns the caller's routes that may redirect to t.
func (p *Policy) openers(caller Caller, t Target) (found []*Route) {
	for pattern := range patternsFor(t.Host, 0) {
		for _, r := range p.byName[pattern] {
			if r.redirectTo != nil && caller.mayUse(r) && r.redirectsTo(t) {
				found = append(found, r)
			}
		}
	}
	return found
}

// passName tells a route from others of its name, such as a preset's parts, under any Policy.
func (r *Route) passName() string {
	name := fmt.Sprintf("%q %s", r.name, r.host)
	for _, f := range r.filters {
		name += fmt.Sprintf(" %q %q", f.methods, texts(f.paths))
	}
	return name
}

// Check applies the redirect rule to an origin's answer, and remembers a
// redirect that may go to the client. Mask secrets in header first: a refusal names the new host.
func (m *Redirects) Check(g *Grant, status int, header http.Header) error {
	locations := header["Location"]
	if status/100 != 3 || status == http.StatusNotModified || len(locations) == 0 {
		return nil
	}
	if len(locations) > 1 {
		return errAmbiguous()
	}
	target, uri, err := resolveLocation(g.call, locations[0])
	if err != nil {
		return err
	}
	to := placeOf(target, uri)
	switch moved := target != g.call.target; {
	case g.call.target.TLS && !target.TLS:
		return &Refusal{Code: refusal.RedirectNotAllowed, What: "the origin redirected from HTTPS down to plain HTTP"}
	case moved && !g.route.redirectsTo(target):
		return &Refusal{
			Code: refusal.RedirectNotAllowed, What: "the origin redirected to " + target.Authority(),
			Key: "routes[].redirect_to", RedirectTo: target.Authority(),
		}
	case g.hops >= maxHops:
		return &Refusal{Code: refusal.TooManyRedirects, What: "the origin redirected more than five times in a row"}
	case (moved || g.byPass) && m.Passes != nil:
		if err := m.Passes.Keep(g.call.caller.ID(), to.digest().String(), g.route.passName(), redirectLifetime); err != nil {
			return err
		}
	}
	if m.chains.Load() == nil {
		m.chains.CompareAndSwap(nil, newChains())
	}
	m.chains.Load().add(g.call.caller.party, to, g.hops+1)
	return nil
}
