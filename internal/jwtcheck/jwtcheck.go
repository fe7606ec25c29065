// Package jwtcheck decides which sandbox bears a JWT, such as a Kubernetes
// service-account token. A check costs a signature verification and may wait
// for the issuer's keys, so keep its result for the connection, until it expires.
package jwtcheck

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"

	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/rules"
)

const (
	maxToken = 16 << 10
	// skew is how far the issuer's clock may be ahead: a new token is used at once. Expiry gets none.
	skew = 30 * time.Second
)

// With a symmetric algorithm, whoever knows the public keys could sign.
var algorithms = []jose.SignatureAlgorithm{
	jose.RS256, jose.RS384, jose.RS512, jose.PS256, jose.PS384, jose.PS512, jose.ES256, jose.ES384, jose.ES512, jose.EdDSA,
}

// Checker remembers issuers' keys. It is safe for concurrent use, and serves any number of policies in turn.
type Checker struct {
	mu    sync.Mutex
	rings map[source]*keyring
}

// New returns a Checker that has contacted nobody.
func New() *Checker { return &Checker{rings: map[source]*keyring{}} }

// Check returns the sandbox that token stands for under entry, and until when. Every error is a refusal.
func (c *Checker) Check(ctx context.Context, entry *rules.JWT, token string) (caller rules.Caller, expires time.Time, err error) {
	parsed, said, err := parse(token)
	if err != nil {
		return caller, expires, err
	}
	// Claims come first, so that only a token that would be admitted can cause a fetch.
	admitted, err := said.admit(entry, time.Now())
	if err != nil {
		return caller, expires, err
	}
	ring := c.ring(source{entry.Issuer, entry.JWKSFile, entry.JWKSURL, entry.CAFile})
	if err := ring.verify(ctx, parsed); err != nil {
		return caller, expires, err
	}
	return admitted, said.Expiry.Time(), nil
}

func (c *Checker) ring(from source) *keyring {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.rings[from] == nil {
		// Only a config brings a new source, so this is the time to forget those of earlier ones.
		for old, ring := range c.rings {
			if time.Since(ring.used) > keyLife {
				delete(c.rings, old)
			}
		}
		c.rings[from] = &keyring{source: from}
	}
	c.rings[from].used = time.Now()
	return c.rings[from]
}

type claims struct {
	jwt.Claims
	// Issuers write scopes as a list or as words in one string, and Audience reads both.
	Scope      jwt.Audience `json:"scope"`
	Scp        jwt.Audience `json:"scp"`
	Kubernetes struct {
		Pod struct {
			UID string `json:"uid"`
		} `json:"pod"`
	} `json:"kubernetes.io"`
}

func parse(token string) (*jwt.JSONWebToken, claims, error) {
	var said claims
	if len(token) > maxToken {
		return nil, said, refuse("token too long")
	}
	parsed, err := jwt.ParseSigned(token, algorithms)
	if err != nil || parsed.UnsafeClaimsWithoutVerification(&said) != nil {
		return nil, said, refuse("token malformed, or not signed with a public-key algorithm")
	}
	return parsed, said, nil
}

func (c claims) admit(entry *rules.JWT, now time.Time) (rules.Caller, error) {
	var fault string
	switch {
	case c.Issuer != entry.Issuer:
		fault = "token of another issuer"
	case !c.Audience.Contains(entry.Audience):
		fault = "token for another audience"
	case c.Expiry == nil:
		fault = "token has no expiry"
	case !now.Before(c.Expiry.Time()):
		fault = "token expired"
	case c.NotBefore != nil && now.Add(skew).Before(c.NotBefore.Time()):
		fault = "token not yet valid"
	case c.Subject == "":
		fault = "token has no subject"
	default:
		scopes := strings.Fields(strings.Join(slices.Concat(c.Scope, c.Scp), " "))
		// Quoted, so that no subject can spell another's subject and pod.
		holder := fmt.Sprintf("%q/%q", c.Subject, c.Kubernetes.Pod.UID)
		if caller, ok := entry.Admit(c.Subject, scopes, holder); ok {
			return caller, nil
		}
		fault = "token lacks the scope or subject"
	}
	return rules.Caller{}, refuse(fault)
}

func refuse(cause string) error {
	return &refusal.Error{Code: refusal.SandboxUnknown, What: "the sandbox's token was not accepted", Key: "sandboxes", Cause: cause}
}
