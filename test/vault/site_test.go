// Package vault tests the postern binary against a real Vault: logins, rotation and leases.
package vault

import (
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/postern-proxy/postern/internal/testenv"
	"github.com/postern-proxy/postern/test/rig"
)

type object = map[string]any

const (
	stored = "credential: {vault: {path: secret/app, field: key}}"
	leased = "credential: {vault: {path: consul/creds/app, field: token}}"

	readOnly = `
		path "secret/data/app" { capabilities = ["read"] }
		path "consul/creds/app" { capabilities = ["read"] }
		path "identity/oidc/token/app" { capabilities = ["read"] }`
	mayRevoke = readOnly + `
		path "sys/leases/revoke/consul/creds/app/*" { capabilities = ["update"] }`
)

// site is a Lab with a Vault, which has the policy "postern", secret/app and consul/creds/app.
type site struct {
	*rig.Lab
	t      *testing.T
	vault  *testenv.Vault
	issued atomic.Int64
	// onIssue, if set, runs while Vault waits for a leased value.
	onIssue atomic.Pointer[func()]
}

func newSite(t *testing.T) *site {
	t.Parallel()
	s := &site{Lab: rig.New(t), t: t, vault: testenv.StartVault(t)}
	s.allow(mayRevoke)
	s.put("value-1")
	s.vault.MountLeased(func() string {
		n := s.issued.Add(1)
		if hook := s.onIssue.Load(); hook != nil {
			(*hook)()
		}
		return fmt.Sprint("leased-", n)
	})
	return s
}

func (s *site) allow(policy string) {
	rig.Check(s.t, s.vault.Client.Sys().PutPolicy("postern", policy))
}

func (s *site) put(value string) {
	s.vault.Write("secret/data/app", object{"data": object{"key": value}})
}

// appRole makes a role, and returns the auth setting that logs in with it.
func (s *site) appRole(ttl, maxTTL string) string {
	s.vault.Write("sys/auth/approle", object{"type": "approle"})
	s.vault.Write("auth/approle/role/app", object{"token_policies": "postern", "token_ttl": ttl, "token_max_ttl": maxTTL, "role_id": "app-role"})
	s.Write("secret-id", fmt.Sprint(s.vault.Write("auth/approle/role/app/secret-id", nil)["secret_id"]))
	return "approle: {role_id: app-role, secret_id_file: secret-id}"
}

func (s *site) start(auth string, routes ...string) *rig.Proxy {
	config := fmt.Sprintf("vault: {address: %q, auth: {%s}}\nroutes:\n", s.vault.Address, auth)
	for _, route := range routes {
		config += route
	}
	return s.Start(config)
}

func (s *site) revokeTokens(mount string) {
	s.vault.Write("sys/leases/revoke-prefix/auth/"+mount+"/login", object{"sync": true})
}

func (s *site) awaitNoLease(proxy *rig.Proxy) {
	s.t.Helper()
	rig.Eventually(s.t, "every lease to be revoked", func() bool {
		return proxy.Metric("postern_vault_open_leases") == 0 && s.vault.Leases() == 0
	})
}

func requests(proxy *rig.Proxy, operation string) float64 {
	return proxy.Metric("postern_vault_request_seconds_count", `operation="`+operation+`"`)
}

// load repeats call in each of several clients until the returned function is called.
func load(t *testing.T, clients int, call func()) (stop func()) {
	var stopped atomic.Bool
	var running sync.WaitGroup
	for range clients {
		running.Go(func() {
			for !stopped.Load() && !t.Failed() {
				call()
			}
		})
	}
	stop = func() {
		stopped.Store(true)
		running.Wait()
	}
	t.Cleanup(stop)
	return stop
}

func awaitRecovery(t *testing.T, client *rig.Client, url string) {
	t.Helper()
	rig.Eventually(t, "a call to succeed", func() bool { return client.Get(url).StatusCode == http.StatusOK })
}

// stream begins an answer, and stays until the client leaves.
func stream(w http.ResponseWriter, r *http.Request) {
	_ = http.NewResponseController(w).Flush()
	if r.URL.Path == "/stream" {
		<-r.Context().Done()
	}
}
