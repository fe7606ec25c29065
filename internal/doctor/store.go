package doctor

import (
	"context"

	"github.com/postern-proxy/postern/internal/store"
	"github.com/postern-proxy/postern/rules"
	"github.com/postern-proxy/postern/vaultcreds"
)

// storeChecks also returns the address that no route may reach, if there is one.
func storeChecks(settings rules.Store, reader *vaultcreds.Reader) (checks []check, reserved []string, done func()) {
	if settings.Redis == "" {
		return nil, nil, func() {}
	}
	redis, err := store.OpenRedis(settings, reader.Value)
	if err != nil {
		return []check{known("store", failed(err.Error(), "correct the config's store keys"))}, nil, func() {}
	}
	return []check{{"store", func(ctx context.Context) Finding {
		if _, err := redis.Since(ctx); err != nil {
			return failed(refused(err).Detail, "check the config's store keys, and the Redis at "+redis.Address())
		}
		return passed("the Redis at " + redis.Address() + " is a primary, runs scripts and evicts nothing")
	}}}, []string{redis.Address()}, redis.Close
}
