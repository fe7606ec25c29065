package rules

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/postern-proxy/postern/internal/refusal"
)

const (
	maxHops          = 5
	redirectLifetime = 10 * time.Minute
	// When these are full, the entry or the sandbox that was used longest ago is forgotten.
	redirectsPerSandbox = 4096
	sandboxesRemembered = 16384
)

// Redirects remembers the redirects that each sandbox was handed: how many
// hops led to a URL, and whether redirect_to opened it. The zero value opens nothing.
type Redirects struct {
	Passes Passes

	mu        sync.Mutex
	bySandbox *simplelru.LRU[party, *simplelru.LRU[urlDigest, chain]]
}

// Passes keeps which route opened a URL to a caller, where every replica can find it. Its errors are refusals.
type Passes interface {
	Keep(caller, url, route string, ttl time.Duration) error
	// Find returns "" if there is no pass.
	Find(caller, url string) (route string, err error)
}

// chain is the redirects that led to a URL.
type chain struct {
	hops    int
	expires time.Time
}

// urlDigest stands for a URL, which is often signed and can be long.
type urlDigest [sha256.Size]byte

// digest ignores the escapes that clients add or remove as they follow a Location, which change no meaning.
func digest(t Target, uri string) urlDigest {
	uri = unescape(strings.TrimSuffix(uri, "?"), func(c byte) bool { return !strings.ContainsRune(`:/\?#@!$&()*+,;=%`, rune(c)) })
	return sha256.Sum256([]byte(t.scheme() + "://" + t.String() + uri))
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
	grant.hops = m.arrive(call)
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
	name, err := m.Passes.Find(call.caller.ID(), digest(call.target, call.uri).String())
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

// arrive takes the hop count, so that a later visit to the same URL starts a chain of its own.
func (m *Redirects) arrive(call Call) int {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.bySandbox == nil {
		return 0
	}
	known, ok := m.bySandbox.Get(call.caller.party)
	if !ok {
		return 0
	}
	key := digest(call.target, call.uri)
	led, _ := known.Peek(key)
	if known.Remove(key) && known.Len() == 0 {
		m.bySandbox.Remove(call.caller.party)
	}
	if !time.Now().Before(led.expires) {
		return 0
	}
	return led.hops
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
	key, next := digest(target, uri), chain{g.hops + 1, time.Now().Add(redirectLifetime)}
	switch moved := target != g.call.target; {
	case g.call.target.TLS && !target.TLS:
		return &Refusal{Code: refusal.RedirectNotAllowed, What: "the origin redirected from HTTPS down to plain HTTP"}
	case moved && !g.route.redirectsTo(target):
		return &Refusal{
			Code: refusal.RedirectNotAllowed, What: "the origin redirected to " + target.Authority(),
			Key: "routes[].redirect_to", RedirectTo: target.Authority(),
		}
	case next.hops > maxHops:
		return &Refusal{Code: refusal.TooManyRedirects, What: "the origin redirected more than five times in a row"}
	case (moved || g.byPass) && m.Passes != nil:
		if err := m.Passes.Keep(g.call.caller.ID(), key.String(), g.route.passName(), redirectLifetime); err != nil {
			return err
		}
	}
	m.remember(g.call.caller.party, key, next)
	return nil
}

func (m *Redirects) remember(who party, key urlDigest, led chain) {
	m.mu.Lock()
	defer m.mu.Unlock()
	// NewLRU fails for a size below one and for nothing else.
	if m.bySandbox == nil {
		m.bySandbox, _ = simplelru.NewLRU[party, *simplelru.LRU[urlDigest, chain]](sandboxesRemembered, nil)
	}
	known, ok := m.bySandbox.Get(who)
	if !ok {
		known, _ = simplelru.NewLRU[urlDigest, chain](redirectsPerSandbox, nil)
		m.bySandbox.Add(who, known)
	}
	known.Add(key, led)
}
