package testenv_test

import (
	"crypto/x509"
	"net"
	"os"
	"testing"

	"github.com/postern-proxy/postern/internal/testenv"
)

func TestVaultTakesAWriteAsSoonAsItHasStarted(t *testing.T) {
	vault := testenv.StartVault(t)
	if _, err := vault.Client.KVv2("secret").Put(t.Context(), "a", map[string]any{"key": "b"}); err != nil {
		t.Fatal(err)
	}
}

func TestLeafIsValidForItsNamesAlone(t *testing.T) {
	ca := testenv.NewCA(t)
	leaf := ca.Leaf("api.example.com", "127.0.0.1").Leaf
	for name, want := range map[string]bool{"api.example.com": true, "127.0.0.1": true, "example.com": false} {
		if _, err := leaf.Verify(x509.VerifyOptions{Roots: ca.Pool, DNSName: name}); (err == nil) != want {
			t.Errorf("%s: valid should be %v, got error %v", name, want, err)
		}
	}
}

func TestNamespaceHasOnlyLoopbackAndAnEmptyRun(t *testing.T) {
	if !testenv.InNamespace(t) {
		return
	}
	addresses, err := net.InterfaceAddrs()
	if err != nil || len(addresses) == 0 {
		t.Fatalf("addresses: %v, %v", addresses, err)
	}
	for _, address := range addresses {
		if ip, _, _ := net.ParseCIDR(address.String()); !ip.IsLoopback() {
			t.Errorf("the namespace has the address %v", address)
		}
	}
	if entries, err := os.ReadDir("/run"); err != nil || len(entries) != 0 {
		t.Errorf("/run holds %v, %v", entries, err)
	}
}
