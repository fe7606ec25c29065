package service

import (
	"github.com/postern-proxy/postern/internal/telemetry"
	"github.com/postern-proxy/postern/internal/toolgate"
	"github.com/postern-proxy/postern/internal/tools"
	"github.com/postern-proxy/postern/proxy"
	"github.com/postern-proxy/postern/resolver"
	"github.com/postern-proxy/postern/rules"
)

// readLock reads the lock file, if any route needs it, and finds now what would refuse every call later.
func readLock(policy *rules.Policy) (*tools.Lock, error) {
	gated, path := policy.Gated(), ""
	if len(gated) > 0 {
		path = policy.LockFile()
	}
	lock, err := tools.ReadLock(path)
	if err != nil {
		return nil, err
	}
	for _, route := range gated {
		if _, err := lock.Catalogue(route); err != nil {
			return nil, err
		}
	}
	return lock, CheckSeals(policy)
}

// Gate is the tool gate.
func (s *Service) Gate() *toolgate.Gate { return s.gate }

// Observe takes the record of a call that reached the Gate by no listener.
func (s *Service) Observe(r *telemetry.Record) { s.observe(r) }

// GateOrigin reaches the MCP endpoint of a Grant's route, for a command that has no listener. It lasts until Close.
func (s *Service) GateOrigin(g *rules.Grant) (toolgate.Origin, error) {
	calls, pool, err := s.newProxy(nil)
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.pools = append(s.pools, pool)
	return calls.GateOrigin(g), nil
}

// newProxy returns a proxy that can reach neither the reserved addresses nor Vault. The caller closes its pool.
func (s *Service) newProxy(reserved []string) (*proxy.Proxy, *resolver.Pool, error) {
	reserved = append(reserved, s.pageAddresses()...)
	reserved = append(reserved, s.storeAddresses()...)
	if vault := s.credentials.VaultAddress(); vault != "" {
		reserved = append(reserved, vault)
	}
	pool, err := resolver.NewPool(resolver.Options{Upstream: s.settings.Upstream, Reserved: reserved})
	if err != nil {
		return nil, nil, err
	}
	return proxy.New(proxy.Options{Policy: s.Policy(), Pool: pool, Credentials: s.credentials, Gate: s.gate, Approvals: s.desk, Fleet: s.fleet, Store: s.store, Observe: s.observe}), pool, nil
}
