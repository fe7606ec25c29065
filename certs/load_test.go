package certs

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/caddyserver/certmagic"

	"github.com/postern-proxy/postern/internal/testenv"
)

// operatorCA makes a chain with these path lengths, root first. edit changes the lowest certificate.
func operatorCA(edit func(*x509.Certificate), pathLens ...int) *signer {
	ca := &signer{}
	for i, pathLen := range pathLens {
		key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
		template := caTemplate("Operator", 30*day, pathLen)
		if edit != nil && i == len(pathLens)-1 {
			edit(template)
		}
		parent, parentKey := template, any(key)
		if i > 0 {
			parent, parentKey = ca.chain[0], ca.key
		}
		cert := must(x509.ParseCertificate(must(x509.CreateCertificate(rand.Reader, template, parent, key.Public(), parentKey))))
		ca = &signer{key: key, chain: append([]*x509.Certificate{cert}, ca.chain...)}
	}
	return ca
}

func (s *signer) pems() (cert, key []byte) {
	return encodeCerts(s.chain...), must(certmagic.PEMEncodePrivateKey(s.key))
}

func supplied(t *testing.T) func(cert, key []byte) Options {
	t.Helper()
	return func(cert, key []byte) Options {
		dir := t.TempDir()
		return Options{Dir: dir, CertFile: write(t, filepath.Join(dir, "c.pem"), cert), KeyFile: write(t, filepath.Join(dir, "k.pem"), key)}
	}
}

func TestSuppliedCAGetsAnIntermediateOnlyWhereItsPathLengthAllows(t *testing.T) {
	for _, c := range []struct {
		pathLens []int
		sent     int
	}{{[]int{-1}, 2}, {[]int{1}, 2}, {[]int{0}, 1}, {[]int{-1, -1}, 3}, {[]int{-1, 0}, 2}, {[]int{1, -1}, 2}} {
		ca := operatorCA(nil, c.pathLens...)
		a := open(t, supplied(t)(ca.pems()))
		if sent := len(verified(t, a, host, 0).Certificate); sent != c.sent {
			t.Errorf("path lengths %v: %d certificates sent, want %d", c.pathLens, sent, c.sent)
		}
		if !bytes.Equal(a.RootPEM(), encodeCerts(ca.top())) {
			t.Errorf("path lengths %v: the root is not what is published", c.pathLens)
		}
	}
}

func TestSuppliedCAMayBeOneWindowsFileWithItsKey(t *testing.T) {
	cert, key := operatorCA(nil, -1, -1).pems()
	both := []byte(strings.NewReplacer("\n", "\r\n", "-----BEGIN", "\ufeff-----BEGIN").Replace(string(cert) + string(key)))
	a := open(t, supplied(t)(both, both))
	verified(t, a, host, 0)
	if bytes.Contains(a.RootPEM(), []byte("KEY-----")) {
		t.Error("the key was published")
	}
}

func TestSuppliedCAMayBeOpenSSLsDefaultRSA(t *testing.T) {
	opts := supplied(t)(nil, nil)
	out, err := exec.CommandContext(t.Context(), testenv.Program(t, "openssl"), "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=Operator",
		"-keyout", opts.KeyFile, "-out", opts.CertFile).CombinedOutput()
	if err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	verified(t, open(t, opts), host, 0)
}

func TestUnusableSuppliedCAIsExplained(t *testing.T) {
	for want, edit := range map[string]func(*x509.Certificate){
		"is not a CA":     func(c *x509.Certificate) { c.IsCA = false },
		"keyCertSign":     func(c *x509.Certificate) { c.KeyUsage = x509.KeyUsageDigitalSignature },
		"serverAuth":      func(c *x509.Certificate) { c.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth} },
		"expired on":      func(c *x509.Certificate) { c.NotAfter = time.Now().Add(-time.Hour) },
		"not valid until": func(c *x509.Certificate) { c.NotBefore = time.Now().Add(time.Hour) },
	} {
		wantOpenError(t, supplied(t)(operatorCA(edit, -1).pems()), want)
	}
	cert, key := operatorCA(nil, -1).pems()
	otherCert, otherKey := operatorCA(nil, -1).pems()
	wantOpenError(t, supplied(t)(operatorCA(nil, 0, 0).pems()), "path length")
	wantOpenError(t, supplied(t)(cert, otherKey), "does not match")
	wantOpenError(t, supplied(t)(append(bytes.Clone(cert), otherCert...), key), "did not sign")
	wantOpenError(t, supplied(t)(append(bytes.Clone(cert), otherCert[:100]...), key), "damaged")
	wantOpenError(t, supplied(t)(cert, bytes.ReplaceAll(key, []byte("EC PRIVATE"), []byte("ENCRYPTED PRIVATE"))), "encrypted")
	wantOpenError(t, Options{Dir: t.TempDir(), CertFile: "c.pem"}, "both")
	wantOpenError(t, Options{}, "no folder")
}

func TestLeavesAreServedToTheCAsLastHourAndNoLonger(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := open(t, supplied(t)(operatorCA(nil, -1).pems()))
		time.Sleep(30*day - 30*time.Minute)
		if !verified(t, a, host, 0).Leaf.Equal(verified(t, a, host, 0).Leaf) {
			t.Error("a leaf near its end is issued again for each handshake")
		}
		time.Sleep(time.Hour)
		if _, err := a.Leaf(t.Context(), host); err == nil || !strings.Contains(err.Error(), "CA expired") {
			t.Errorf("got %v", err)
		}
	})
}
