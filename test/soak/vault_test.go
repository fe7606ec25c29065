//go:build soak

package soak

import (
	"fmt"
	"net/http"
	"os/exec"
	"testing"

	"github.com/hashicorp/vault/api"

	"github.com/postern-proxy/postern/internal/testenv"
	"github.com/postern-proxy/postern/test/rig"
)

type object = map[string]any

// vault keeps its data in files, so unlike a development server it outlives its process.
type vault struct {
	t                          *testing.T
	address, config, unsealKey string
	client                     *api.Client
	process                    *testenv.Process
}

// startVault returns a Vault with KV 2 at secret/, and the config that logs in to it.
func startVault(t *testing.T, lab *rig.Lab) (*vault, string) {
	v := &vault{t: t, address: testenv.ReserveAddress(t)}
	v.config = lab.Write("vault.json", fmt.Sprintf(`{"disable_mlock": true, "storage": {"file": {"path": %q}},
		"listener": {"tcp": {"address": %q, "tls_disable": true}}}`, t.TempDir(), v.address))
	var err error
	v.client, err = api.NewClient(&api.Config{Address: "http://" + v.address, HttpClient: &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}})
	rig.Check(t, err)
	v.client.ClearNamespace()
	v.start()
	keys, err := v.client.Sys().Init(&api.InitRequest{SecretShares: 1, SecretThreshold: 1})
	rig.Check(t, err)
	v.unsealKey = keys.Keys[0]
	v.client.SetToken(keys.RootToken)
	v.unseal()

	v.write("sys/mounts/secret", object{"type": "kv", "options": object{"version": "2"}})
	v.write("sys/policies/acl/postern", object{"policy": `path "secret/data/+/api" { capabilities = ["read"] }`})
	v.write("sys/auth/approle", object{"type": "approle"})
	// Short enough for several renewals and logins in a run.
	v.write("auth/approle/role/app", object{"token_policies": "postern", "token_ttl": "1m", "token_max_ttl": "3m", "role_id": "app"})
	lab.Write("secret-id", fmt.Sprint(v.write("auth/approle/role/app/secret-id", nil).Data["secret_id"]))
	v.awaitKV()
	return v, fmt.Sprintf("vault: {address: %q, auth: {approle: {role_id: app, secret_id_file: secret-id}}}\n", v.client.Address())
}

func (v *vault) start() {
	cmd := exec.Command(testenv.Program(v.t, "vault"), "server", "-config="+v.config)
	// Without a bus address, a keyring library in Vault starts a D-Bus daemon.
	cmd.Env = []string{"HOME=" + v.t.TempDir(), "DBUS_SESSION_BUS_ADDRESS=disabled:"}
	if v.process = testenv.Start(v.t, cmd); !v.process.AwaitPort(v.address) {
		v.t.Fatal("vault did not start")
	}
}

func (v *vault) unseal() {
	_, err := v.client.Sys().Unseal(v.unsealKey)
	rig.Check(v.t, err)
}

func (v *vault) awaitKV() {
	rig.Eventually(v.t, "the KV engine", func() bool {
		config, err := v.client.Logical().Read("secret/config")
		return err == nil && config != nil
	})
}

func (v *vault) restart() {
	v.process.Kill()
	v.start()
	v.unseal()
	v.awaitKV()
}

func (v *vault) write(path string, data object) *api.Secret {
	answer, err := v.client.Logical().Write(path, data)
	rig.Check(v.t, err)
	return answer
}
