package fleet

import (
	"fmt"
	"net/netip"

	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/rules"
)

// An added sandbox must never pass for one of the config's, which may have more routes and outlasts its removal.
var (
	errContested = &refusal.Error{
		Code: refusal.SandboxUnknown, What: "this address is or was an added sandbox's, so the config's entry does not cover it until that is gone and Postern has reloaded",
		Key: "sandboxes[].from", Cause: "the config lists the address of an added sandbox",
	}
	errNoProof = &refusal.Error{
		Code: refusal.SandboxUnknown, What: "a sandbox with a token or key was added, so a loopback client needs a proof or an entry of its own",
		Key: "sandboxes[].from", Cause: "a loopback client brought no proof",
	}
)

// unadded is a connection from an address that no added sandbox had when it opened.
type unadded struct {
	source netip.Addr
	mirror *mirror
}

// Caller implements rules.Identity. It takes a lock only while the config and the store disagree.
func (u *unadded) Caller(policy *rules.Policy) (rules.Caller, error) {
	caller, err := policy.Identify(u.source)
	switch {
	case err != nil:
		return caller, err
	case u.mirror.gaveProofs.Load() && policy.LocalByDefault():
		return rules.Caller{}, errNoProof
	case u.mirror.anyContested.Load() && find(u.mirror, u.mirror.contested, u.source):
		return rules.Caller{}, errContested
	}
	return caller, nil
}

// noteOverlap keeps the config's entries from a sandbox, after its end too. It needs the lock.
func (m *mirror) noteOverlap(s Sandbox) {
	if s.Proof != BySource {
		if !m.gaveProofs.Swap(true) {
			m.lapse()
		}
	} else if _, err := m.policy().Identify(s.Source); err == nil {
		m.contested[s.Source] = true
		m.anyContested.Store(true)
		m.lapse()
	}
}

// CheckSources refuses a policy that lists the address of an added sandbox.
func (r *Registry) CheckSources(policy *rules.Policy) error {
	r.local.mu.RLock()
	defer r.local.mu.RUnlock()
	for source, added := range r.local.bySource {
		if listed, err := policy.Identify(source); err == nil {
			return fmt.Errorf("sandbox %q would take in %s, the address of the added sandbox %q: remove that one, then send SIGHUP", listed.Name(), source, added.Name)
		}
	}
	return nil
}

// Reloaded gives a policy that has just come into force the addresses whose sandboxes have ended,
// and withholds those that were added since CheckSources.
func (r *Registry) Reloaded() {
	m := r.local
	m.mu.Lock()
	defer m.mu.Unlock()
	clear(m.contested)
	for _, added := range m.bySource {
		m.noteOverlap(added.Sandbox)
	}
	m.anyContested.Store(len(m.contested) > 0)
}
