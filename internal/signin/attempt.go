package signin

import (
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/base64"
	"errors"
	"net/http"
)

const (
	attemptSeconds = 600
	minSeedLength  = 26 // 128 bits of base32
)

// An attempt is the seed of one sign-in. What travels in URLs reveals neither it nor the verifier.
type attempt string

func newAttempt() attempt { return attempt(rand.Text()) }

func (a attempt) state() string    { return a.derive("state") }
func (a attempt) nonce() string    { return a.derive("nonce") }
func (a attempt) verifier() string { return a.derive("verifier") }

func (a attempt) derive(purpose string) string {
	sum := sha256.Sum256([]byte("postern sign-in v1 " + purpose + " " + string(a)))
	return base64.RawURLEncoding.EncodeToString(sum[:])
}

// cookie is Lax because the callback comes from the provider's site.
func (p *Provider) cookie(a attempt, seconds int) *http.Cookie {
	return &http.Cookie{
		Name: p.cookieName(), Value: string(a), Path: "/", MaxAge: seconds,
		HttpOnly: true, Secure: p.overTLS(), SameSite: http.SameSiteLaxMode,
	}
}

// cookieName has the prefix that stops a sibling domain from planting its own attempt.
func (p *Provider) cookieName() string {
	if p.overTLS() {
		return "__Host-postern-signin"
	}
	return "postern-signin"
}

// resume returns the attempt that this browser began, if the callback belongs to it.
func (p *Provider) resume(r *http.Request) (attempt, error) {
	if cookie, err := r.Cookie(p.cookieName()); err == nil && len(cookie.Value) >= minSeedLength {
		if a := attempt(cookie.Value); subtle.ConstantTimeCompare([]byte(a.state()), []byte(r.URL.Query().Get("state"))) == 1 {
			return a, nil
		}
	}
	return "", errors.New("this sign-in took too long or began in another browser: start again")
}
