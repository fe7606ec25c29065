package vaultcreds

import (
	"context"
	"os"
	"path/filepath"

	"github.com/postern-proxy/postern/rules"
)

// tokenSource returns the token for one request to Vault, or a refusal.
type tokenSource func(context.Context) (string, error)

// newTokenSource picks the login. A file is read for every request, so Vault
// Agent or `vault login` can replace it at any time.
func newTokenSource(settings rules.VaultSettings) tokenSource {
	if path := settings.Auth.TokenFile; path != "" {
		return func(context.Context) (string, error) { return tokenFile.read(path) }
	}
	if token := os.Getenv("VAULT_TOKEN"); token != "" {
		return func(context.Context) (string, error) { return tokenEnv.clean(token) }
	}
	return func(context.Context) (string, error) {
		home, err := os.UserHomeDir()
		if err != nil {
			return "", unavailable(keyTokenFile, "no vault token is configured")
		}
		return homeToken.read(filepath.Join(home, ".vault-token"))
	}
}
