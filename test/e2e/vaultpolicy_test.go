package e2e

import (
	"net/http"
	"net/http/httptest"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	vaultapi "github.com/hashicorp/vault/api"

	"github.com/postern-proxy/postern/internal/testenv"
	"github.com/postern-proxy/postern/test/rig"
)

func TestPosternRunsUnderExactlyThePolicyThatItPrints(t *testing.T) {
	lab, vault := parallelLab(t), testenv.StartVault(t)
	var revoked atomic.Int32
	consul := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodDelete {
			revoked.Add(1)
		}
		rig.Send(w, `{"AccessorID": "accessor", "SecretID": "the-leased-key"}`)
	}))
	t.Cleanup(consul.Close)
	write := func(path string, data map[string]any) *vaultapi.Secret {
		t.Helper()
		secret, err := vault.Client.Logical().Write(path, data)
		rig.Check(t, err)
		return secret
	}
	for path, engine := range map[string]string{"team/old": "kv", "consul": "consul", "pki": "pki"} {
		write("sys/mounts/"+path, map[string]any{"type": engine, "config": map[string]any{"max_lease_ttl": "1000h"}})
	}
	write("pki/root/generate/internal", map[string]any{"common_name": "Test root", "key_type": "ec", "ttl": "1000h"})
	write("consul/config/access", map[string]any{"address": consul.Listener.Addr().String(), "token": "management"})
	write("consul/roles/agent", map[string]any{"consul_policies": "agent"})
	write("team/old/api", map[string]any{"key": "the-kv1-key"})
	for _, workspace := range []string{"acme", "other"} {
		write("secret/data/"+workspace+"/api", map[string]any{"data": map[string]any{"key": "the-key-of-" + workspace}})
	}
	api := lab.Origin(apiName, nil)
	config := vaultConfig(lab, vault.Address, vault.Token) +
		"ca: {vault: {path: pki}}\nsandboxes: [{name: s, workspace: acme, from: 127.0.0.1}]\n" + routes(
		api.Route("paths: /kv", "credential: {vault: {path: team/old/api, field: key}}",
			`write_credential: {vault: {path: "secret/{workspace}/api", field: key}}`),
		api.Route("paths: /leased", "credential: {vault: {path: consul/creds/agent, field: token}}"))

	printer := exec.CommandContext(t.Context(), testenv.Postern(t), "vault", "policy", "--config", lab.Write("printed.yaml", config))
	printer.Env = []string{"HOME=" + filepath.Join(lab.Dir, "home")}
	policy, err := printer.CombinedOutput()
	rig.Check(t, err)
	rig.Equal(t, "paths in "+string(policy), strings.Count(string(policy), "path "), 8)
	write("sys/policies/acl/postern", map[string]any{"policy": string(policy)})
	token := write("auth/token/create", map[string]any{"policies": "postern", "no_default_policy": true}).Auth.ClientToken
	lab.Write("token", token)

	client := lab.Start(config).Client(rig.HTTP1)
	for call, want := range map[string]string{"GET /kv": "the-kv1-key", "PUT /kv": "the-key-of-acme", "GET /leased": "the-leased-key"} {
		method, path, _ := strings.Cut(call, " ")
		client.Call(method, api.URL+path, nil).Want(200, "ok")
		rig.Equal(t, call, api.Last().Header.Get("Authorization"), "Bearer "+want)
	}
	rig.Eventually(t, "the lease is revoked", func() bool { return revoked.Load() == 1 })

	vault.Client.SetToken(token)
	if _, err := vault.Client.Logical().Read("secret/data/other/api"); err == nil {
		t.Error("the policy reaches a workspace that the config does not list")
	}
}
