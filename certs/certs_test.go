package certs

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/postern-proxy/postern/internal/testenv"
)

const host = "api.example.com"

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func open(t testing.TB, opts Options) *Authority {
	t.Helper()
	a, err := Open(opts)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(a.Close)
	return a
}

func wantOpenError(t *testing.T, opts Options, want string) {
	t.Helper()
	if _, err := Open(opts); err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("Open: %v, want an error with %q", err, want)
	}
}

func write(t *testing.T, path string, data []byte) string {
	t.Helper()
	if err := os.WriteFile(path, data, 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func chainOf(cert *tls.Certificate) []*x509.Certificate {
	return must(x509.ParseCertificates(bytes.Join(cert.Certificate, nil)))
}

// verified returns a's leaf for name, as accepted by a client whose clock is off by skew.
func verified(t *testing.T, a *Authority, name string, skew time.Duration) *tls.Certificate {
	t.Helper()
	cert, err := a.Leaf(t.Context(), name)
	if err != nil {
		t.Fatalf("%s: %v", name, err)
	}
	opts := x509.VerifyOptions{DNSName: name, Roots: x509.NewCertPool(), Intermediates: x509.NewCertPool(), CurrentTime: time.Now().Add(skew)}
	opts.Roots.AppendCertsFromPEM(a.RootPEM())
	opts.Intermediates.AppendCertsFromPEM(encodeCerts(chainOf(cert)...))
	if _, err := cert.Leaf.Verify(opts); err != nil {
		t.Errorf("%s with skew %v: %v", name, skew, err)
	}
	return cert
}

func TestEveryKindOfHostPassesStrictOpenSSL(t *testing.T) {
	openssl, dir := testenv.Program(t, "openssl"), t.TempDir()
	a := open(t, Options{Dir: dir})
	long := strings.Repeat(strings.Repeat("a", 61)+".", 4) + "test"
	for _, name := range []string{host, "a_b.test", "r3---sn-x.test", "xn--bcher-kva.test", "single", long, "192.0.2.1", "2001:db8::1"} {
		chain := write(t, filepath.Join(dir, "chain.pem"), encodeCerts(chainOf(verified(t, a, name, 0))...))
		out, err := exec.CommandContext(t.Context(), openssl, "verify", "-x509_strict", "-purpose", "sslserver", "-auth_level", "2",
			"-CAfile", filepath.Join(dir, "ca.pem"), "-untrusted", chain, chain).CombinedOutput()
		if err != nil {
			t.Errorf("%s: %v\n%s", name, err, out)
		}
	}
}

func TestOnlyCanonicalHostsGetALeaf(t *testing.T) {
	a := open(t, Options{Dir: t.TempDir()})
	verified(t, a, host, 0)
	for _, name := range []string{"", "*.example.com", "API.example.com", host + ".", "a b", "a@b.test", "a/b", "[::1]", "fe80::1%lo", "::ffff:192.0.2.1", strings.Repeat("a.", 127) + "a"} {
		if _, err := a.Leaf(t.Context(), name); err == nil {
			t.Errorf("%q got a leaf", name)
		}
	}
}

func TestSkewedClientsVerifyWhileLeavesAndIntermediatesRenew(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := open(t, Options{Dir: t.TempDir()})
		leaves, intermediates := map[string]bool{}, map[string]bool{}
		for range 4 * 15 {
			verified(t, a, host, -12*time.Hour)
			cert := verified(t, a, host, 12*time.Hour)
			leaves[string(cert.Certificate[0])], intermediates[string(cert.Certificate[1])] = true, true
			time.Sleep(6 * time.Hour)
			synctest.Wait()
		}
		if len(leaves) != 17 || len(intermediates) != 5 {
			t.Errorf("15 days took %d leaves and %d intermediates, want 17 and 5", len(leaves), len(intermediates))
		}
		time.Sleep(30 * day)
		verified(t, a, host, 0)
	})
}

func TestCacheIsBounded(t *testing.T) {
	a := open(t, Options{Dir: t.TempDir()})
	small := newLeafCache(a.leaves.issuer, 4)
	defer small.stop()
	var names []string
	for i := range 20 {
		names = append(names, fmt.Sprintf("h_%d.test", i))
		must(small.get(t.Context(), names[i]))
	}
	held := 0
	for _, name := range names {
		held += len(small.cache.AllMatchingCertificates(name))
	}
	if held != 4 {
		t.Errorf("the cache holds %d leaves, want 4", held)
	}
}

func TestTwoAuthoritiesNeverCrossAndEachIssuesOnce(t *testing.T) {
	var wg sync.WaitGroup
	var serials sync.Map
	for _, a := range []*Authority{open(t, Options{Dir: t.TempDir()}), open(t, Options{Dir: t.TempDir()})} {
		for range 8 {
			wg.Go(func() {
				serial := verified(t, a, host, 0).Leaf.SerialNumber.String()
				if first, _ := serials.LoadOrStore(a, serial); first != serial {
					t.Error("one name was issued twice")
				}
			})
		}
	}
	wg.Wait()
}

// The protocol uses only the file system, so goroutines race in it as processes do.
func TestSimultaneousAndLaterStartsShareOneRoot(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "state")
	roots := make([][]byte, 8)
	var wg sync.WaitGroup
	for i := range roots {
		wg.Go(func() { roots[i] = open(t, Options{Dir: dir}).RootPEM() })
	}
	wg.Wait()
	roots = append(roots, open(t, Options{Dir: dir}).RootPEM())
	for _, root := range roots {
		if !bytes.Equal(root, must(os.ReadFile(filepath.Join(dir, "ca.pem")))) {
			t.Fatal("a start has a root other than ca.pem")
		}
	}
	if entries := must(os.ReadDir(dir)); len(entries) != 2 {
		t.Errorf("left behind: %v", entries)
	}
	for name, want := range map[string]fs.FileMode{"ca.pem": 0o644, "ca": 0o700, "ca/v1": 0o700, "ca/v1/root.key": 0o600} {
		if got := must(os.Stat(filepath.Join(dir, name))).Mode().Perm(); got != want {
			t.Errorf("%s has mode %v, want %v", name, got, want)
		}
	}
}

func TestDamagedRootIsNeverReplacedButItsPublicCopyIsRestored(t *testing.T) {
	truncate := func(path string) error { return os.Truncate(path, 100) }
	for _, damage := range []func(string) error{os.RemoveAll, truncate} {
		for _, name := range []string{"ca.pem", "ca/v1/root.key", "ca/v1/root.pem", "ca/v1", "ca"} {
			opts := Options{Dir: t.TempDir()}
			root := open(t, opts).RootPEM()
			if damage(filepath.Join(opts.Dir, name)) != nil {
				continue // a folder cannot be truncated
			}
			if name == "ca.pem" {
				open(t, opts)
			} else {
				wantOpenError(t, opts, "restore it")
			}
			if !bytes.Equal(root, must(os.ReadFile(filepath.Join(opts.Dir, "ca.pem")))) {
				t.Errorf("ca.pem changed after damage to %s", name)
			}
		}
	}
}

func BenchmarkOpen(b *testing.B) {
	opts := Options{Dir: b.TempDir()}
	for b.Loop() {
		must(Open(opts)).Close()
	}
}

func BenchmarkCachedLeaf(b *testing.B) {
	a := open(b, Options{Dir: b.TempDir()})
	for b.Loop() {
		must(a.Leaf(b.Context(), host))
	}
}
