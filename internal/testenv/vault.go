package testenv

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"syscall"
	"time"

	"github.com/hashicorp/vault/api"
)

var unsealKey = regexp.MustCompile(`Unseal Key: ([\w+/=]{44})`)

// Vault is a real development server on loopback, with KV 2 mounted at secret/.
type Vault struct {
	Address string // a URL
	Token   string // the root token
	Client  *api.Client

	t       T
	process *os.Process
	logFile string
}

// StartVault starts a Vault that is killed when the test ends.
func StartVault(t T) *Vault {
	t.Helper()
	program := Program(t, "vault")
	address := ReserveAddress(t)
	vault := &Vault{Address: "http://" + address, Token: "root-" + rand.Text(), t: t, logFile: filepath.Join(t.TempDir(), "vault.log")}
	vault.Client = newVaultClient(t, vault)

	output, err := os.Create(vault.logFile)
	must(t, err)
	defer output.Close()
	cmd := exec.Command(program, "server", "-dev", "-dev-no-store-token", "-log-level=warn",
		"-dev-listen-address="+address, "-dev-root-token-id="+vault.Token)
	// Without a bus address, a keyring library in Vault starts a D-Bus daemon.
	cmd.Env = []string{"HOME=" + t.TempDir(), "DBUS_SESSION_BUS_ADDRESS=disabled:"}
	cmd.Stdout, cmd.Stderr = output, output
	process := Start(t, cmd)
	vault.process = cmd.Process

	ready := process.Await(func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
		defer cancel()
		// The KV engine and the printed key are the last things to come up.
		config, err := vault.Client.Logical().ReadWithContext(ctx, "secret/config")
		return err == nil && config != nil && unsealKey.Match(vault.output())
	})
	if !ready {
		t.Fatal("vault did not start:\n", string(vault.output()))
	}
	return vault
}

func (v *Vault) output() []byte {
	output, err := os.ReadFile(v.logFile)
	must(v.t, err)
	return output
}

// Freeze leaves the server's connections open and unanswered.
func (v *Vault) Freeze() { freeze(v.t, v.process) }

// Thaw returns once a frozen server answers again.
func (v *Vault) Thaw() {
	v.t.Helper()
	must(v.t, v.process.Signal(syscall.SIGCONT))
	_, err := v.Client.Sys().SealStatus()
	must(v.t, err)
}

// Unseal opens a sealed server with the key that it printed.
func (v *Vault) Unseal() {
	v.t.Helper()
	_, err := v.Client.Sys().Unseal(string(unsealKey.FindSubmatch(v.output())[1]))
	must(v.t, err)
}

// Write writes to a path as root, and returns the answer's data.
func (v *Vault) Write(path string, data map[string]any) map[string]any {
	v.t.Helper()
	answer, err := v.Client.Logical().Write(path, data)
	must(v.t, err)
	if answer == nil {
		return nil
	}
	return answer.Data
}

// MountLeased makes consul/creds/app issue real leases, from a stand-in for Consul.
// The field "token" of each holds what issue returns.
func (v *Vault) MountLeased(issue func() string) {
	v.t.Helper()
	consul := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodDelete {
			_ = json.NewEncoder(w).Encode(map[string]string{"AccessorID": rand.Text(), "SecretID": issue()})
		}
	}))
	v.t.Cleanup(consul.Close)
	v.Write("sys/mounts/consul", map[string]any{"type": "consul"})
	v.Write("consul/config/access", map[string]any{"address": consul.Listener.Addr().String(), "token": "management"})
	v.Write("consul/roles/app", map[string]any{"consul_policies": "app", "ttl": "1h"})
}

// Leases counts the leases that consul/creds/app has issued and Vault still lists.
func (v *Vault) Leases() int {
	v.t.Helper()
	list, err := v.Client.Logical().List("sys/leases/lookup/consul/creds/app")
	must(v.t, err)
	if list == nil {
		return 0
	}
	keys, _ := list.Data["keys"].([]any)
	return len(keys)
}

func newVaultClient(t T, vault *Vault) *api.Client {
	t.Helper()
	transport := &http.Transport{DisableKeepAlives: true}
	client, err := api.NewClient(&api.Config{Address: vault.Address, HttpClient: &http.Client{Transport: transport}})
	must(t, err)
	client.SetToken(vault.Token)
	client.ClearNamespace()
	return client
}
