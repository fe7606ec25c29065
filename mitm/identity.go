package mitm

import (
	"net/http"
	"net/netip"

	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/rules"
)

const proofHeader = "Proxy-Authorization"

// An Identifier is a Handler whose sandboxes come and go, or prove who they are.
type Identifier interface {
	// At gives a new connection its Arrival's Identity, which may be nil. It must not block.
	At(source netip.Addr) rules.Identity
	// TakesProofs says whether a client of unknown address could be a sandbox. It must not block.
	TakesProofs() bool
	// Prove gives the Identity of a request to the explicit port that had Proxy-Authorization, and of
	// the tunnel that it opens. For a bad proof, that is one which refuses, and callerID is empty.
	Prove(r *http.Request, proofs []string) (identity rules.Identity, callerID string)
}

// ownerOf notes who a new connection is, and says whose allowance it comes out of.
func (s *Server) ownerOf(c *conn, explicit bool) owner {
	if s.identifier != nil {
		c.from.Identity = s.identifier.At(c.from.Source)
	}
	switch {
	case s.handler.Admit(c.from) == nil:
		return owner{source: c.from.Source}
	case explicit && s.identifier != nil && s.identifier.TakesProofs():
		return owner{source: c.from.Source, unproven: true}
	default:
		return stranger
	}
}

// prove returns the Arrival of one request to the explicit port, and takes the proof out of it.
func (s *Server) prove(c *conn, r *http.Request) (*rules.Arrival, *refusal.Error) {
	proofs := r.Header[proofHeader]
	if proofs == nil || s.identifier == nil {
		return c.from, nil
	}
	delete(r.Header, proofHeader)
	from, who := *c.from, owner{}
	if from.Identity, who.caller = s.identifier.Prove(r, proofs); who.caller == "" || who == c.share.owner {
		return &from, nil
	}
	if err := s.conns.move(c, who); err != nil {
		return &from, err
	}
	if c.eviction != nil {
		c.eviction.Stop()
	}
	return &from, nil
}
