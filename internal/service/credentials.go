package service

import (
	"time"

	"github.com/postern-proxy/postern/internal/telemetry"
	"github.com/postern-proxy/postern/rules"
	"github.com/postern-proxy/postern/vaultcreds"
)

// openCredentials returns a Reader that is measured, and logs in to Vault in the background.
func openCredentials(policy *rules.Policy, metrics *telemetry.Metrics) (*vaultcreds.Reader, error) {
	settings := policy.Settings()
	reader, err := vaultcreds.New(vaultcreds.Options{
		Vault: settings.Vault, UseVault: policy.UsesVault(), UserIDKey: settings.UserIDKey, StateDir: settings.StateDir,
		Observe: func(op vaultcreds.Operation, took time.Duration, failed bool) {
			metrics.ObserveVault(string(op), took, failed)
		},
	})
	if err != nil || !policy.UsesVault() {
		return reader, err
	}
	metrics.Gauge("postern_vault_token_seconds", "Remaining life of the Vault token: 0 if there is none, +Inf if it never expires.",
		func() float64 { return reader.Stats().TokenSeconds })
	metrics.Gauge("postern_vault_open_leases", "Leases that are in use or wait to be revoked.",
		func() float64 { return float64(reader.Stats().OpenLeases) })
	metrics.Counter("postern_vault_failed_revocations_total", "Attempts to revoke a lease that failed.",
		func() float64 { return float64(reader.Stats().FailedRevocations) })
	reader.Start()
	return reader, nil
}
