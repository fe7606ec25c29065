package vaultcreds

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/postern-proxy/postern/internal/testenv"
	"github.com/postern-proxy/postern/rules"
)

// fakeEngine is a Vault with one mount, whose reads go to read.
func fakeEngine(t *testing.T, engine string, read http.HandlerFunc) (r *Reader, revoked *atomic.Int64) {
	t.Helper()
	revoked = new(atomic.Int64)
	mux := http.NewServeMux()
	mux.HandleFunc("/v1/sys/internal/ui/mounts/", func(w http.ResponseWriter, _ *http.Request) {
		_, _ = fmt.Fprintf(w, `{"data": {"type": %q}}`, engine)
	})
	mux.HandleFunc("PUT /v1/sys/leases/revoke/db/planted/", func(w http.ResponseWriter, _ *http.Request) {
		revoked.Add(1)
		w.WriteHeader(http.StatusNoContent)
	})
	mux.HandleFunc("GET /v1/db/planted", read)
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	return vaultReader(t, rules.VaultSettings{Address: server.URL, Auth: rules.VaultAuth{TokenFile: writeFile(t, "token")}}), revoked
}

func numberedLeases() http.HandlerFunc {
	var n atomic.Int64
	return func(w http.ResponseWriter, _ *http.Request) {
		_, _ = fmt.Fprintf(w, `{"lease_id": "db/planted/%d", "lease_duration": 60, "data": {"key": "%[1]d"}}`, n.Add(1))
	}
}

func TestLeasesAreBoundedAndCloseRevokesThoseInUse(t *testing.T) {
	r, revoked := fakeEngine(t, "database", numberedLeases())
	g := vaultGrant(t, "db/planted", "key")
	r.leases.places = maxLeases - 2
	wantHeader(t, r, g, "Bearer 1")
	wantHeader(t, r, g, "Bearer 2")
	wantRefusal(t, r, g, "too many")
	r.Close()
	if n := revoked.Load(); n != 2 {
		t.Errorf("%d revocations", n)
	}
	wantRefusal(t, r, g, "shutting down")
}

func TestALeaseFromWhatSeemedKVIsNotShared(t *testing.T) {
	r, revoked := fakeEngine(t, "kv", numberedLeases())
	g := vaultGrant(t, "db/planted", "key")
	wantHeader(t, r, g, "Bearer 2")
	must(t, r.Try(t.Context(), g.Credential().Secret))
	r.Close()
	if n := revoked.Load(); n < 3 {
		t.Errorf("%d revocations", n)
	}
}

func TestThePolicyFindsAMountWhoseNameEndsItsNamespaces(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, `{"data": {"type": "kv", "path": "kv/", "options": {"version": "2"}}}`)
	}))
	defer server.Close()
	r, acl := vaultReader(t, rules.VaultSettings{Address: server.URL, Auth: rules.VaultAuth{TokenFile: writeFile(t, "token")}}), ACL{}
	if r.grant(t.Context(), acl, "team-kv/kv/app"); len(acl) != 1 || acl["team-kv/kv/data/app"] != "read" {
		t.Errorf("got %s", acl)
	}
}

func TestThePathsOfPastWorkspacesAreForgotten(t *testing.T) {
	var k kv
	for n := range maxLocations + 1 {
		k.remember(fmt.Sprint("db/", n), location{minted: true})
	}
	if k.isMinted("db/0") || !k.isMinted(fmt.Sprint("db/", maxLocations)) {
		t.Error("the first path is kept, or the last is not")
	}
}

func TestALeasedReadIsNotRepeatedWhenItsConnectionBreaks(t *testing.T) {
	var reads atomic.Int64
	r, _ := fakeEngine(t, "database", func(http.ResponseWriter, *http.Request) {
		reads.Add(1)
		panic(http.ErrAbortHandler)
	})
	wantRefusal(t, r, vaultGrant(t, "db/planted", "key"), "unreachable")
	if n := reads.Load(); n != 1 {
		t.Errorf("%d reads", n)
	}
}

func TestVaultCanDemandAClientCertificateAndHaveAnotherName(t *testing.T) {
	ca := testenv.NewCA(t)
	server := httptest.NewUnstartedServer(http.HandlerFunc(serveKV1))
	server.TLS = &tls.Config{Certificates: []tls.Certificate{ca.Leaf("vault.example.com")}, ClientAuth: tls.RequireAnyClientCert}
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()
	pair := ca.Leaf("postern.example.com")
	key, err := x509.MarshalPKCS8PrivateKey(pair.PrivateKey)
	must(t, err)

	g := vaultGrant(t, "kv/planted", "key")
	settings := rules.VaultSettings{Address: server.URL, CAFile: ca.File, Namespace: "ns", Auth: rules.VaultAuth{TokenFile: writeFile(t, "token")}}
	wantRefusal(t, vaultReader(t, settings), g, "not trusted")
	settings.ServerName = "vault.example.com"
	wantRefusal(t, vaultReader(t, settings), g, "unreachable")
	settings.CertFile = writeFile(t, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: pair.Certificate[0]})))
	settings.KeyFile = writeFile(t, string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})))
	wantHeader(t, vaultReader(t, settings), g, "Bearer token@ns")
	settings.KeyFile = settings.CertFile
	if _, err := New(Options{Vault: settings, UseVault: true}); err == nil || !strings.Contains(err.Error(), "key_file") {
		t.Errorf("a certificate in place of the key: %v", err)
	}
}
