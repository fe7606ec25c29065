package proxy

import (
	"net/http"
	"net/netip"

	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/mitm"
	"github.com/postern-proxy/postern/rules"
)

// Fleet knows the sandboxes that the config does not list by address.
type Fleet interface {
	// At returns the sandbox that was added for an address, or nil. It must not block.
	At(source netip.Addr) rules.Identity
	// TakesProofs reports whether Prove could succeed. It must not block.
	TakesProofs(*rules.Policy) bool
	// Prove checks the value of a request's Proxy-Authorization. An error is a refusal.
	Prove(policy *rules.Policy, r *http.Request, proof string) (rules.Identity, error)
}

var _ mitm.Identifier = (*Proxy)(nil)

var errProof = &refusal.Error{Code: refusal.SandboxUnknown, What: "Proxy-Authorization proves no sandbox"}

// At implements mitm.Identifier.
func (p *Proxy) At(source netip.Addr) rules.Identity {
	if p.fleet == nil {
		return nil
	}
	return p.fleet.At(source)
}

// TakesProofs implements mitm.Identifier.
func (p *Proxy) TakesProofs() bool { return p.fleet != nil && p.fleet.TakesProofs(p.policy.Load()) }

// Prove implements mitm.Identifier.
func (p *Proxy) Prove(r *http.Request, proofs []string) (identity rules.Identity, callerID string) {
	if p.fleet == nil || len(proofs) != 1 {
		return disproved{errProof}, ""
	}
	policy := p.policy.Load()
	identity, err := p.fleet.Prove(policy, r, proofs[0])
	if err != nil {
		return disproved{err}, ""
	}
	caller, err := identity.Caller(policy)
	if err != nil {
		return disproved{err}, ""
	}
	return identity, caller.ID()
}

// disproved stands in the source address's way, and has the request refused and logged like any other.
type disproved struct{ why error }

func (d disproved) Caller(*rules.Policy) (rules.Caller, error) { return rules.Caller{}, d.why }
