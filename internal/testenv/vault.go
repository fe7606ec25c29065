package testenv

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"time"

	"github.com/hashicorp/vault/api"
)

// Vault is a real development server on loopback, with KV 2 mounted at secret/.
type Vault struct {
	Address string // a URL
	Token   string // the root token
	Client  *api.Client
	Process *os.Process
}

// StartVault starts a Vault that is killed when the test ends.
func StartVault(t T) *Vault {
	t.Helper()
	program := Program(t, "vault")
	var err error
	// Another process can take the chosen port before Vault binds it.
	for range 3 {
		var vault *Vault
		if vault, err = startVault(t, program); err == nil {
			return vault
		}
	}
	t.Fatal(err)
	return nil
}

func startVault(t T, program string) (*Vault, error) {
	t.Helper()
	address := FreeAddress(t)
	vault := &Vault{Address: "http://" + address, Token: "root-" + rand.Text()}
	vault.Client = newVaultClient(t, vault)

	var output bytes.Buffer
	cmd := exec.Command(program, "server", "-dev", "-dev-no-store-token", "-log-level=warn",
		"-dev-listen-address="+address, "-dev-root-token-id="+vault.Token)
	// Without a bus address, a keyring library in Vault starts a D-Bus daemon.
	cmd.Env = []string{"HOME=" + t.TempDir(), "DBUS_SESSION_BUS_ADDRESS=disabled:"}
	cmd.Stdout, cmd.Stderr = &output, &output
	process := Start(t, cmd)
	vault.Process = cmd.Process

	ready := process.Await(func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
		defer cancel()
		// The KV engine is the last thing to come up.
		config, err := vault.Client.Logical().ReadWithContext(ctx, "secret/config")
		return err == nil && config != nil
	})
	if !ready {
		process.Kill()
		return nil, fmt.Errorf("vault did not start:\n%s", &output)
	}
	return vault, nil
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

// FreeAddress returns a loopback host:port that was free a moment ago.
func FreeAddress(t T) string {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer listener.Close()
	return listener.Addr().String()
}
