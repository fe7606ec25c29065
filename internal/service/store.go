package service

import (
	"github.com/postern-proxy/postern/internal/store"
	"github.com/postern-proxy/postern/rules"
	"github.com/postern-proxy/postern/vaultcreds"
)

// openStore does not wait for Redis: most calls work without it.
func openStore(settings rules.Store, credentials *vaultcreds.Reader) (store.Store, error) {
	if settings.Redis == "" {
		return new(store.Memory), nil
	}
	return store.OpenRedis(settings, credentials.Value)
}

// storeAddresses are reserved from sandboxes, which could otherwise write their own approvals.
func (s *Service) storeAddresses() []string {
	if redis, ok := s.store.(*store.Redis); ok {
		return []string{redis.Address()}
	}
	return nil
}
