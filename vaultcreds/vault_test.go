package vaultcreds

import (
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/hashicorp/vault/api"

	"github.com/postern-proxy/postern/internal/testenv"
	"github.com/postern-proxy/postern/rules"
)

func vaultReader(t testing.TB, settings rules.VaultSettings) *Reader {
	t.Helper()
	r, err := New(Options{Vault: settings, UseVault: true})
	must(t, err)
	t.Cleanup(r.Close)
	return r
}

func vaultGrant(t testing.TB, path, field string) *rules.Grant {
	t.Helper()
	return grantFor(t, fmt.Sprintf("vault: {path: %q, field: %s}", path, field))
}

// realVault is a Vault with a Reader whose token may only read.
type realVault struct {
	*testenv.Vault
	reader    *Reader
	tokenFile string
}

func startVault(t testing.TB) realVault {
	t.Helper()
	v := testenv.StartVault(t)
	must(t, v.Client.Sys().PutPolicy("read", `
		path "secret/data/*" { capabilities = ["read"] }
		path "team/kv/*" { capabilities = ["read"] }`))
	login, err := v.Client.Auth().Token().Create(&api.TokenCreateRequest{Policies: []string{"read"}})
	must(t, err)
	file := writeFile(t, login.Auth.ClientToken+"\n")
	return realVault{v, vaultReader(t, rules.VaultSettings{Address: v.Address, Auth: rules.VaultAuth{TokenFile: file}}), file}
}

func (v realVault) put(t testing.TB, name string, value any) {
	t.Helper()
	_, err := v.Client.KVv2("secret").Put(t.Context(), name, map[string]any{"key": value})
	must(t, err)
}

func TestReadingFromARealVault(t *testing.T) {
	v := startVault(t)
	r, g := v.reader, vaultGrant(t, "secret/planted", "key")

	t.Run("no call carries a value older than the last rotation", func(t *testing.T) {
		v.put(t, "planted", "1")
		var acknowledged atomic.Int64
		var clients sync.WaitGroup
		for range 16 {
			clients.Go(func() {
				for floor := int64(0); floor < 10; {
					floor = acknowledged.Load()
					c, err := r.Read(t.Context(), g)
					if err != nil || int64(c.Version()) < floor || c.secret.Load().value != strconv.Itoa(c.Version()) {
						t.Errorf("a stale or failed read after version %d: %#v", floor, err)
						return
					}
				}
			})
		}
		for n := 2; n <= 10; n++ {
			v.put(t, "planted", strconv.Itoa(n))
			acknowledged.Store(int64(n))
		}
		clients.Wait()
	})

	t.Run("a lost secret is refused until it is back", func(t *testing.T) {
		kv := v.Client.KVv2("secret")
		must(t, kv.Delete(t.Context(), "planted"))
		wantRefusal(t, r, g, "deleted")
		must(t, kv.Destroy(t.Context(), "planted", []int{10}))
		wantRefusal(t, r, g, "destroyed")
		must(t, kv.DeleteMetadata(t.Context(), "planted"))
		wantRefusal(t, r, g, "no secret")
		v.put(t, "planted", "back\n")
		wantHeader(t, r, g, "Bearer back")
	})

	t.Run("a field must be a string that fits a header", func(t *testing.T) {
		for value, cause := range map[any]string{7: "not a string", nil: "not a string", " ": "empty", "planted\r\nb": "line break"} {
			v.put(t, "odd", value)
			wantRefusal(t, r, vaultGrant(t, "secret/odd", "key"), cause)
		}
		wantRefusal(t, r, vaultGrant(t, "secret/planted", "Key"), "field does not exist")
		wantRefusal(t, r, vaultGrant(t, "secret/data/planted", "key"), "without data/")
		wantRefusal(t, r, vaultGrant(t, "cubbyhole/planted", "key"), "not in a secrets engine")
		wantRefusal(t, r, vaultGrant(t, "unmounted/planted", "key"), "denied")
	})

	t.Run("KV 1 works, and a new mount in its place is noticed", func(t *testing.T) {
		g := vaultGrant(t, "team/kv/a", "key")
		must(t, v.Client.Sys().Mount("team/kv", &api.MountInput{Type: "kv"}))
		must(t, v.Client.KVv1("team/kv").Put(t.Context(), "a", map[string]any{"key": "one"}))
		if c := wantHeader(t, r, g, "Bearer one"); c.Version() != 0 {
			t.Errorf("version %d", c.Version())
		}
		must(t, v.Client.Sys().Unmount("team/kv"))
		wantRefusal(t, r, g, "no secret")
		must(t, v.Client.Sys().Remount("secret", "team/kv"))
		wantRefusal(t, r, g, "no secret")
		_, err := v.Client.KVv2("team/kv").Put(t.Context(), "a", map[string]any{"key": "two"})
		must(t, err)
		wantHeader(t, r, g, "Bearer two")
		must(t, v.Client.Sys().Remount("team/kv", "secret"))
	})

	t.Run("a replaced token file takes effect at once", func(t *testing.T) {
		must(t, os.WriteFile(v.tokenFile, []byte("planted"), 0o600))
		wantRefusal(t, r, g, "denied")
		must(t, os.WriteFile(v.tokenFile, []byte(v.Token), 0o600))
		wantHeader(t, r, g, "Bearer back")
	})

	t.Run("a frozen Vault is refused until it thaws", func(t *testing.T) {
		v.Freeze()
		wantRefusal(t, r, g, "in time")
		v.Thaw()
		wantHeader(t, r, g, "Bearer back")
	})

	t.Run("a sealed Vault is refused", func(t *testing.T) {
		must(t, v.Client.Sys().Seal())
		wantRefusal(t, r, g, "sealed")
	})
}

// serveKV1 answers both the question about the mount and the read. The secret tells what the request carried.
func serveKV1(w http.ResponseWriter, r *http.Request) {
	_, _ = fmt.Fprintf(w, `{"data": {"type": "kv", "key": %q}}`, r.Header.Get("X-Vault-Token")+"@"+r.Header.Get("X-Vault-Namespace")+r.Header.Get("X-Vault-Wrap-TTL"))
}

func TestAFaultyVaultGetsOneRequestAndIsNotQuoted(t *testing.T) {
	for cause, c := range map[string]struct {
		status int
		body   string
	}{
		"redirect":          {http.StatusTemporaryRedirect, ""},
		"failed":            {http.StatusInternalServerError, "planted"},
		"limiting the rate": {http.StatusTooManyRequests, ""},
		"rejected":          {http.StatusBadRequest, `{"errors": ["planted"]}`},
		"expected json":     {http.StatusOK, "<p>planted"},
		"too large":         {http.StatusOK, strings.Repeat(" ", maxReply+1)},
	} {
		var requests atomic.Int32
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path != "/v1/auth/token/lookup-self" {
				requests.Add(1)
			}
			w.Header().Set("Location", "/elsewhere")
			w.WriteHeader(c.status)
			_, _ = io.WriteString(w, c.body)
		}))
		r := vaultReader(t, rules.VaultSettings{Address: server.URL, Auth: rules.VaultAuth{TokenFile: writeFile(t, "token")}})
		wantRefusal(t, r, vaultGrant(t, "kv/planted", "key"), cause)
		server.Close()
		if n := requests.Load(); n != 1 {
			t.Errorf("%s: %d requests", cause, n)
		}
	}
}

func TestTheEnvironmentGivesDefaultsButCannotWeakenTheClient(t *testing.T) {
	ca, home := testenv.NewCA(t), t.TempDir()
	server := httptest.NewUnstartedServer(http.HandlerFunc(serveKV1))
	server.TLS = &tls.Config{Certificates: []tls.Certificate{ca.Leaf("127.0.0.1")}}
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()
	agent := httptest.NewServer(http.NotFoundHandler())
	defer agent.Close()
	for name, value := range map[string]string{
		"HOME": home, "VAULT_ADDR": server.URL, "VAULT_CACERT": ca.File, "VAULT_TOKEN": "", "VAULT_NAMESPACE": "env",
		"VAULT_SKIP_VERIFY": "true", "VAULT_AGENT_ADDR": agent.URL, "VAULT_PROXY_ADDR": agent.URL, "VAULT_WRAP_TTL": "1m",
	} {
		t.Setenv(name, value)
	}
	g, r := vaultGrant(t, "kv/planted", "key"), vaultReader(t, rules.VaultSettings{})
	if got, want := r.VaultAddress(), server.Listener.Addr().String(); got != want {
		t.Errorf("address %q, want %q", got, want)
	}
	wantRefusal(t, r, g, "VAULT_TOKEN is unset")
	must(t, os.WriteFile(filepath.Join(home, ".vault-token"), []byte("home"), 0o600))
	wantHeader(t, r, g, "Bearer home@env")
	t.Setenv("VAULT_TOKEN", "env")
	wantHeader(t, vaultReader(t, rules.VaultSettings{}), g, "Bearer env@env")
	configured := rules.VaultSettings{Namespace: "config", Auth: rules.VaultAuth{TokenFile: writeFile(t, "file")}}
	wantHeader(t, vaultReader(t, configured), g, "Bearer file@config")
	wantRefusal(t, vaultReader(t, rules.VaultSettings{CAFile: testenv.NewCA(t).File}), g, "not trusted")
	wantRefusal(t, vaultReader(t, rules.VaultSettings{Address: "https://" + testenv.ReserveAddress(t)}), g, "unreachable")
}

func TestUnusableVaultSettingsFailAtStart(t *testing.T) {
	t.Setenv("VAULT_ADDR", "")
	const address = "https://vault.example.com"
	for _, settings := range []rules.VaultSettings{
		{}, {Address: "vault.example.com:8200"}, {Address: "https://"}, {Address: "https://a:b@vault.example.com"},
		{Address: address, CAFile: writeFile(t, "not PEM")}, {Address: address, CAFile: t.TempDir()},
	} {
		if _, err := New(Options{Vault: settings, UseVault: true}); err == nil {
			t.Errorf("%+v is accepted", settings)
		}
		if r, err := New(Options{Vault: settings}); err != nil || r.VaultAddress() != "" {
			t.Errorf("%+v matters though Vault is unused: %v", settings, err)
		}
	}
	if got := vaultReader(t, rules.VaultSettings{Address: address}).VaultAddress(); got != "vault.example.com:443" {
		t.Errorf("address %q", got)
	}
}

func BenchmarkReadVaultWith64Clients(b *testing.B) {
	v := startVault(b)
	v.put(b, "a", "pk-Test/9fQ2xL7mW4+vB8nR1cY6hJ3dK5sZ0aEu")
	g := vaultGrant(b, "secret/a", "key")
	b.SetParallelism(max(64/runtime.GOMAXPROCS(0), 1))
	b.ReportAllocs()
	b.ResetTimer()
	b.RunParallel(func(pb *testing.PB) {
		for pb.Next() {
			if _, err := v.reader.Read(b.Context(), g); err != nil {
				b.Error(err)
				return
			}
		}
	})
}
