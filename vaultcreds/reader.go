// Package vaultcreds reads one call's credential from Vault or a file, and
// masks it in the answer.
//
// Call Read as late as you can, once the connection to the origin is up, and
// Drop the Credential when the call is over. Do not keep one for a second call:
// nothing is cached here, so that a rotated or deleted secret takes effect at
// once. Concurrent calls share a Vault read only if it starts after they all
// arrived, and only from a KV engine. Any other engine is read once for each call,
// and Drop revokes the lease. Close the Reader before you exit, so that none is left.
//
// Pass everything the origin sends through Mask, MaskHeader or Scrub, after
// decompressing it. That stops an echo of the secret. It does not stop an origin
// that wants to leak it, so send a credential only to paths that you trust.
package vaultcreds

import (
	"context"
	"errors"
	"os"
	"time"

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
	// Observe, if set, is told of each request to Vault.
	Observe func(op Operation, took time.Duration, failed bool)
}

// Reader reads credentials. It is safe for concurrent use.
type Reader struct {
	session *session // nil if Vault is unused
	kv      *kv
	leases  *leases
	reads   *batch.Group[rules.VaultRef, *secret]

	local     batch.Quick[rules.Secret, *secret]
	userIDKey rules.Secret
	stateDir  string
}

// New returns a Reader. It contacts nothing, so it works while Vault is down.
func New(opts Options) (*Reader, error) {
	r := &Reader{userIDKey: opts.UserIDKey, stateDir: opts.StateDir}
	if !opts.UseVault {
		return r, nil
	}
	v, err := newVault(opts)
	if err != nil {
		return nil, err
	}
	r.session = newSession(v, opts.Vault.Auth)
	r.leases = newLeases(r.session)
	r.kv = &kv{session: r.session, leases: r.leases}
	r.reads = batch.New(vaultTimeout, r.kv.read)
	return r, nil
}

// Start logs in to Vault in the background, and stays logged in until Close.
// Without it the first read logs in, by when a token from a file may have lapsed.
func (r *Reader) Start() {
	if r.session != nil {
		go r.session.stayReady()
	}
}

// Stats is the state of a Reader's dealings with Vault.
type Stats struct {
	// TokenSeconds is the token's remaining life: 0 if there is none or it is unknown, +Inf if it never expires.
	TokenSeconds float64
	// OpenLeases are in use or wait to be revoked.
	OpenLeases int64
	// FailedRevocations counts attempts, not leases.
	FailedRevocations int64
}

// Stats returns the present state.
func (r *Reader) Stats() Stats {
	if r.session == nil {
		return Stats{}
	}
	return Stats{r.session.secondsLeft(), r.leases.open.Load(), r.leases.failed.Load()}
}

// VaultAddress returns Vault's host and port, or "" if Vault is unused.
func (r *Reader) VaultAddress() string {
	if r.session == nil {
		return ""
	}
	return r.session.vault.hostPort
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
	s, end, err := r.readForCall(ctx, spec.Secret)
	if err != nil {
		return nil, err
	}
	c := &Credential{spec: spec, version: s.version, end: end}
	c.secret.Store(s)
	return c, nil
}

// Value reads a secret of Postern's own, such as a signing key, from a file or a KV engine. Read it for each use, and keep no copy.
func (r *Reader) Value(ctx context.Context, spec rules.Secret) (string, error) {
	s, err := r.readSecret(ctx, spec)
	if err != nil {
		return "", err
	}
	return s.value, nil
}

// Try reads a secret as a call would and lets go of it, revoking any lease.
func (r *Reader) Try(ctx context.Context, spec rules.Secret) error {
	_, end, err := r.readForCall(ctx, spec)
	if end != nil {
		end()
	}
	return err
}

// Request sends a request to Vault under the Reader's login, and decodes the
// reply's data into the pointer data. It waits as long as ctx allows. An error is a refusal.
func (r *Reader) Request(ctx context.Context, method, path string, body map[string]any, data any) error {
	if r.session == nil {
		return unavailable(keyAddress, "vault is not configured")
	}
	_, err := r.session.do(ctx, request{op: opOther, method: method, path: path, body: body, data: data})
	return err
}

// readForCall reads from any source. If end is not nil, the caller must call it.
func (r *Reader) readForCall(ctx context.Context, spec rules.Secret) (s *secret, end func(), err error) {
	if spec.Vault.Path == "" || r.session == nil {
		s, err = r.readSecret(ctx, spec)
		return s, nil, err
	}
	deadline := time.Now().Add(vaultTimeout)
	if !r.kv.isMinted(spec.Vault.Path) {
		if s, err = r.readSecret(ctx, spec); !errors.Is(err, errNotKV) {
			return s, nil, err
		}
	}
	if s, end, err = r.leases.mint(ctx, spec.Vault, deadline); err != nil && ctx.Err() == nil {
		r.kv.locations.Delete(spec.Vault.Path) // perhaps the engine was replaced
	}
	return s, end, err
}

// readSecret reads a stored secret, which is the same for every call.
func (r *Reader) readSecret(ctx context.Context, spec rules.Secret) (*secret, error) {
	if spec.Vault.Path == "" {
		return r.local.Do(spec, readLocal)
	}
	if r.session == nil {
		return nil, unavailable(keyAddress, "vault is not configured")
	}
	s, err := r.reads.Do(ctx, spec.Vault)
	if errors.Is(err, batch.ErrTimeout) {
		return nil, vaultTooSlow()
	}
	return s, err
}

func readLocal(spec rules.Secret) (*secret, error) {
	var value string
	var err error
	if spec.Env != "" {
		value, err = source{spec.Env, keyCredential}.clean(os.Getenv(spec.Env))
	} else {
		value, err = secretFile.read(spec.File)
	}
	if err != nil {
		return nil, err
	}
	return newSecret(value, 0), nil
}

// Close revokes every lease, waiting up to five seconds, and then the tokens of the Reader's own logins.
func (r *Reader) Close() {
	if r.session != nil {
		r.leases.close()
		r.session.close()
	}
}

// The config keys that refusals point to.
const (
	keyCredential = "routes[].credential"
	keyFile       = "routes[].credential.file"
	keyPath       = "routes[].credential.vault.path"
	keyField      = "routes[].credential.vault.field"
	keyAddress    = "vault.address"
	keyCAFile     = "vault.ca_file"
	keyAuth       = "vault.auth"
	keyTokenFile  = "vault.auth.token_file"
)

func unavailable(key, cause string) error {
	return &refusal.Error{Code: refusal.CredentialUnavailable, What: "the route's credential could not be read", Key: key, Cause: cause}
}
