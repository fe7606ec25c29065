package fleet

import (
	"context"
	"encoding/base64"
	"errors"
	"net/http"
	"net/netip"
	"strings"
	"time"

	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/internal/signed"
	"github.com/postern-proxy/postern/rules"
)

var (
	errScheme  = badProof("Proxy-Authorization is not Basic, Bearer or " + signed.Scheme)
	errToken   = badProof("the token belongs to no sandbox")
	errExpired = badProof("the JWT has expired")
	errChanged = badProof("the config no longer has the entry that accepted the JWT")
)

// badProof takes a fixed text, never a part of the proof.
func badProof(why string) *refusal.Error {
	return &refusal.Error{Code: refusal.SandboxUnknown, What: why, Cause: why}
}

// At returns the sandbox that was added for an address, or else an Identity that asks the config.
func (r *Registry) At(source netip.Addr) rules.Identity {
	source = source.Unmap().WithZone("")
	if found := find(r.local, r.local.bySource, source); found != nil {
		return found
	}
	return &unadded{source, r.local}
}

// TakesProofs reports whether any sandbox is known by something other than its address.
func (r *Registry) TakesProofs(policy *rules.Policy) bool {
	r.local.mu.RLock()
	defer r.local.mu.RUnlock()
	return len(policy.JWTs()) > 0 || len(r.local.byName) > len(r.local.bySource)
}

// Prove checks the value of a request's Proxy-Authorization. An error is a refusal.
func (r *Registry) Prove(policy *rules.Policy, request *http.Request, proof string) (rules.Identity, error) {
	scheme, token, _ := strings.Cut(proof, " ")
	token = strings.TrimLeft(token, " ")
	var name string
	switch {
	case strings.EqualFold(scheme, signed.Scheme):
		found, err := r.bySignature(request, proof)
		if why, ok := errors.AsType[signed.Rejection](err); ok {
			err = badProof(string(why))
		}
		return found, err
	case strings.EqualFold(scheme, "Basic"):
		login, err := base64.StdEncoding.DecodeString(token)
		if err != nil {
			return nil, errToken
		}
		name, token, _ = strings.Cut(string(login), ":")
	case !strings.EqualFold(scheme, "Bearer"):
		return nil, errScheme
	}
	if strings.HasPrefix(token, tokenPrefix) {
		return r.byToken(name, token)
	}
	return r.byJWT(request.Context(), policy, token)
}

func (r *Registry) byToken(name, token string) (rules.Identity, error) {
	found := find(r.local, r.local.byToken, digestOf(token))
	switch {
	case r.local.lost.Load():
		return nil, errUnavailable
	case found == nil || name != "" && name != found.Name:
		return nil, errToken
	}
	return found, nil
}

func (r *Registry) bySignature(request *http.Request, proof string) (rules.Identity, error) {
	signature, err := signed.Parse(proof)
	if err != nil {
		return nil, err
	}
	found := find(r.local, r.local.byName, signature.Sandbox)
	switch {
	case r.local.lost.Load():
		return nil, errUnavailable
	case found == nil || found.Proof != ByKey:
		return nil, signed.ErrMismatch
	}
	verifier := signed.Verifier{Store: r.opts.Store, Signer: found.ID, Keys: r.opts.Keys.For(found.ID)}
	if err := verifier.Verify(request, signature); err != nil {
		return nil, err
	}
	return found, nil
}

// byJWT gives a token to the first entry that accepts it.
func (r *Registry) byJWT(ctx context.Context, policy *rules.Policy, token string) (rules.Identity, error) {
	var refused error = errToken
	for _, entry := range policy.JWTs() {
		caller, expires, err := r.jwts.Check(ctx, entry, token)
		if err == nil {
			r.lapseAt(expires)
			return &bearer{entry, caller, expires}, nil
		}
		refused = err
	}
	return nil, refused
}

// lapseAt has open calls looked at again at a time, with one timer for all the tokens of that second.
func (r *Registry) lapseAt(t time.Time) {
	second := t.Add(time.Second - 1).Unix()
	if _, set := r.alarms.LoadOrStore(second, nil); !set {
		// A little late, as the timer's clock may run ahead of the wall's.
		time.AfterFunc(time.Until(time.Unix(second, 0).Add(50*time.Millisecond)), func() {
			r.alarms.Delete(second)
			r.local.lapse()
		})
	}
}

// bearer is a connection that showed a JWT. It does not keep the token.
type bearer struct {
	entry   *rules.JWT
	caller  rules.Caller
	expires time.Time
}

// Caller implements rules.Identity.
func (b *bearer) Caller(policy *rules.Policy) (rules.Caller, error) {
	if !time.Now().Before(b.expires) {
		return rules.Caller{}, errExpired
	}
	if caller, ok := policy.Readmit(b.entry, b.caller); ok {
		return caller, nil
	}
	return rules.Caller{}, errChanged
}
