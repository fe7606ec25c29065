// Package vaultcreds reads one call's credential from Vault or a file, and
// masks it in the answer.
//
// Call Read as late as you can, once the connection to the origin is up, and
// Drop the Credential when the call is over. Do not keep one for a second call:
// nothing is cached here, so that a rotated or deleted secret takes effect at
// once. Concurrent calls share a Vault read only if it starts after they all
// arrived.
//
// Pass everything the origin sends through Mask, MaskHeader or Scrub, after
// decompressing it. That stops an echo of the secret. It does not stop an origin
// that wants to leak it, so send a credential only to paths that you trust.
package vaultcreds

import (
	"context"
	"errors"
	"os"

	"github.com/postern-proxy/postern/internal/batch"
	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/rules"
)

// Options configures a Reader.
type Options struct {
	// Vault says how to reach Vault. Its empty fields default to VAULT_ADDR,
	// VAULT_CACERT, VAULT_NAMESPACE, and VAULT_TOKEN or else ~/.vault-token.
	Vault rules.VaultSettings
	// UseVault is false if all secrets are in files.
	UseVault bool
	// UserIDKey is the key of user ids. If it is zero, one is made and kept in StateDir.
	UserIDKey rules.Secret
	StateDir  string
}

// Reader reads credentials. It is safe for concurrent use.
type Reader struct {
	vault *vault // nil if unused
	reads *batch.Group[rules.VaultRef, *secret]

	userIDKey rules.Secret
	stateDir  string
}

// New returns a Reader. It contacts nothing, so it works while Vault is down.
func New(opts Options) (*Reader, error) {
	r := &Reader{userIDKey: opts.UserIDKey, stateDir: opts.StateDir}
	if !opts.UseVault {
		return r, nil
	}
	v, err := newVault(opts.Vault)
	if err != nil {
		return nil, err
	}
	r.vault, r.reads = v, batch.New(vaultTimeout, (&kv{vault: v}).read)
	return r, nil
}

// VaultAddress returns Vault's host and port, or "" if Vault is unused.
func (r *Reader) VaultAddress() string {
	if r.vault == nil {
		return ""
	}
	return r.vault.hostPort
}

// Read returns the credential of g's route, within three seconds. An error is a
// refusal or ctx's error; a route with no credential is refused too.
func (r *Reader) Read(ctx context.Context, g *rules.Grant) (*Credential, error) {
	if err := g.Check(); err != nil {
		return nil, err
	}
	spec := g.Credential()
	if spec == nil {
		return nil, unavailable(keyCredential, "the route has no credential")
	}
	s, err := r.readSecret(ctx, spec.Secret)
	if err != nil {
		return nil, err
	}
	c := &Credential{spec: spec, version: s.version}
	c.secret.Store(s)
	return c, nil
}

// Try reads a secret as a call would and lets go of it, revoking any lease.
func (r *Reader) Try(ctx context.Context, spec rules.Secret) error {
	_, err := r.readSecret(ctx, spec)
	return err
}

// Request sends a request to Vault under the Reader's login, and decodes the
// reply's data into the pointer data. It waits as long as ctx allows. An error is a refusal.
func (r *Reader) Request(ctx context.Context, method, path string, body map[string]any, data any) error {
	if r.vault == nil {
		return unavailable(keyAddress, "vault is not configured")
	}
	return r.vault.request(ctx, method, path, body, data)
}

func (r *Reader) readSecret(ctx context.Context, spec rules.Secret) (*secret, error) {
	if spec.Vault.Path == "" {
		value, err := readLocal(spec)
		if err != nil {
			return nil, err
		}
		return newSecret(value, 0), nil
	}
	if r.vault == nil {
		return nil, unavailable(keyAddress, "vault is not configured")
	}
	s, err := r.reads.Do(ctx, spec.Vault)
	if errors.Is(err, batch.ErrTimeout) {
		return nil, vaultTooSlow()
	}
	return s, err
}

func readLocal(spec rules.Secret) (string, error) {
	if spec.Env != "" {
		return source{spec.Env, keyCredential}.clean(os.Getenv(spec.Env))
	}
	return secretFile.read(spec.File)
}

// Close closes the idle connections to Vault.
func (r *Reader) Close() {
	if r.vault != nil {
		r.vault.transport.CloseIdleConnections()
	}
}

// The config keys that refusals point to.
//
//nolint:gosec // names of settings, not credentials
const (
	keyCredential = "routes[].credential"
	keyFile       = "routes[].credential.file"
	keyPath       = "routes[].credential.vault.path"
	keyField      = "routes[].credential.vault.field"
	keyAddress    = "vault.address"
	keyCAFile     = "vault.ca_file"
	keyTokenFile  = "vault.auth.token_file"
)

func unavailable(key, cause string) error {
	return &refusal.Error{Code: refusal.CredentialUnavailable, What: "the route's credential could not be read", Key: key, Cause: cause}
}
