package rules

import (
	"crypto/sha256"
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
// hops led to a URL, and whether redirect_to opened it. The zero value is ready to use.
type Redirects struct {
	mu        sync.Mutex
	bySandbox *simplelru.LRU[party, *simplelru.LRU[urlDigest, *redirect]]
}

type redirect struct {
	hops    int
	pass    *Route // the route whose redirect_to opened the URL, if one did
	expires time.Time
}

// urlDigest stands for a URL, which is often signed and can be long.
type urlDigest [sha256.Size]byte

// digest ignores the escapes that clients add or remove as they follow a Location, which change no meaning.
func digest(t Target, uri string) urlDigest {
	uri = unescape(strings.TrimSuffix(uri, "?"), func(c byte) bool { return !strings.ContainsRune(`:/\?#@!$&()*+,;=%`, rune(c)) })
	return sha256.Sum256([]byte(t.scheme() + "://" + t.String() + uri))
}

// Decide is [Policy.Decide], but also grants a URL that a redirect opened to this sandbox.
func (m *Redirects) Decide(p *Policy, call Call) (*Grant, error) {
	grant, err := p.Decide(call)
	hops, pass := m.arrive(call)
	opened := pass != nil && p.holds(pass) && call.caller.mayUse(pass) && call.method.isFetch() && p.checkPlain(call.target) == nil
	if err != nil && !opened {
		return nil, err
	}
	if opened && (err != nil || grant.route == p.observed) {
		if err := checkOverrides(call.header); err != nil {
			return nil, err
		}
		grant = &Grant{call: call, route: pass, byPass: true}
	}
	grant.hops = hops
	return grant, nil
}

// arrive takes the hop count, so that a later visit to the same URL starts a chain of its own.
func (m *Redirects) arrive(call Call) (hops int, pass *Route) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.bySandbox == nil {
		return 0, nil
	}
	known, ok := m.bySandbox.Get(call.caller.party)
	if !ok || known.Len() == 0 {
		return 0, nil
	}
	key := digest(call.target, call.uri)
	r, ok := known.Peek(key)
	if !ok {
		return 0, nil
	}
	if time.Now().Before(r.expires) {
		hops, pass, r.hops = r.hops, r.pass, 0
	}
	if pass == nil {
		known.Remove(key)
	}
	return hops, pass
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
	if path, _, _ := strings.Cut(uri, "?"); hasDotSegment(path) { // in a spelling that some clients resolve and others keep
		return errAmbiguous()
	}
	next := &redirect{hops: g.hops + 1, expires: time.Now().Add(redirectLifetime)}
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
	case moved || g.byPass:
		next.pass = g.route
	}
	m.remember(g.call.caller.party, digest(target, uri), next)
	return nil
}

func (m *Redirects) remember(who party, key urlDigest, r *redirect) {
	m.mu.Lock()
	defer m.mu.Unlock()
	// NewLRU fails for a size below one and for nothing else.
	if m.bySandbox == nil {
		m.bySandbox, _ = simplelru.NewLRU[party, *simplelru.LRU[urlDigest, *redirect]](sandboxesRemembered, nil)
	}
	known, ok := m.bySandbox.Get(who)
	if !ok {
		known, _ = simplelru.NewLRU[urlDigest, *redirect](redirectsPerSandbox, nil)
		m.bySandbox.Add(who, known)
	}
	known.Add(key, r)
}
