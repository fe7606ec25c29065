package vaultcreds

import (
	"cmp"
	"context"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"github.com/postern-proxy/postern/rules"
)

// loginTimeout is longer than a call waits, so that a slow login still serves later calls.
const loginTimeout = 10 * time.Second

// loginMethod is a way to get a token from Vault.
type loginMethod struct {
	mount rules.VaultMount
	// proof reads its files anew for each login.
	proof func() (map[string]any, error)
}

// newLoginMethod returns nil if Postern is given its token.
func newLoginMethod(auth rules.VaultAuth) *loginMethod {
	if l := auth.AppRole; l != nil {
		return &loginMethod{l.Mount, func() (map[string]any, error) { return appRoleProof(l) }}
	}
	if l := cmp.Or(auth.Kubernetes, auth.JWT); l != nil {
		return &loginMethod{l.Mount, func() (map[string]any, error) {
			jwt, err := jwtFile.read(l.TokenFile)
			return map[string]any{"role": l.Role, "jwt": jwt}, err
		}}
	}
	return nil
}

func appRoleProof(l *rules.AppRoleLogin) (proof map[string]any, err error) {
	roleID := l.RoleID
	if l.RoleIDFile != "" {
		if roleID, err = roleIDFile.read(l.RoleIDFile); err != nil {
			return nil, err
		}
	}
	secretID, err := secretIDFile.read(l.SecretIDFile)
	return map[string]any{"role_id": roleID, "secret_id": secretID}, err
}

func (m *loginMethod) logIn(ctx context.Context, v *vault) (value string, granted term, err error) {
	proof, err := m.proof()
	if err != nil {
		return "", term{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, loginTimeout)
	defer cancel()
	sent := time.Now()
	answer, err := v.send(ctx, "", request{op: opLogin, method: http.MethodPut, path: "auth/" + string(m.mount) + "/login", body: proof})
	if err != nil {
		return "", term{}, err
	}
	value, err = loginToken.clean(answer.Auth.Token)
	return value, answer.Auth.term(sent), err
}

// givenToken returns a function that reads the token which Postern was given. A file
// is read for every request, so Vault Agent or `vault login` can replace it at any time.
func givenToken(auth rules.VaultAuth) func() (string, error) {
	if auth.TokenFile != "" {
		return func() (string, error) { return tokenFile.read(auth.TokenFile) }
	}
	if value := os.Getenv("VAULT_TOKEN"); value != "" {
		return func() (string, error) { return tokenEnv.clean(value) }
	}
	return func() (string, error) {
		home, err := os.UserHomeDir()
		if err != nil {
			return "", unavailable(keyTokenFile, "no vault token is configured")
		}
		return homeToken.read(filepath.Join(home, ".vault-token"))
	}
}
