package testenv

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"time"
)

// CA signs certificates for test origins.
type CA struct {
	File string // the root, as PEM
	Pool *x509.CertPool

	t    T
	root tls.Certificate
}

// NewCA makes a CA that lasts as long as the test.
func NewCA(t T) *CA {
	t.Helper()
	ca := &CA{File: filepath.Join(t.TempDir(), "origin-ca.pem"), Pool: x509.NewCertPool(), t: t}
	ca.root = ca.sign(&x509.Certificate{
		Subject:               pkix.Name{CommonName: "Test origin CA"},
		IsCA:                  true,
		BasicConstraintsValid: true,
		KeyUsage:              x509.KeyUsageCertSign,
	})
	ca.Pool.AddCert(ca.root.Leaf)
	text := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: ca.root.Leaf.Raw})
	must(t, os.WriteFile(ca.File, text, 0o600))
	return ca
}

// Root returns the CA's own certificate and key, for a program that signs with them.
func (ca *CA) Root() tls.Certificate { return ca.root }

// Leaf returns a server certificate for the given DNS names and IP literals.
func (ca *CA) Leaf(names ...string) tls.Certificate {
	ca.t.Helper()
	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: "Test origin"},
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	for _, name := range names {
		if ip := net.ParseIP(name); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, name)
		}
	}
	return ca.sign(template)
}

// sign self-signs while there is no root.
func (ca *CA) sign(template *x509.Certificate) tls.Certificate {
	ca.t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(ca.t, err)
	template.NotBefore = time.Now().Add(-time.Hour)
	template.NotAfter = time.Now().AddDate(0, 1, 0)
	parent, signer := ca.root.Leaf, ca.root.PrivateKey
	if parent == nil {
		parent, signer = template, key
	}
	der, err := x509.CreateCertificate(rand.Reader, template, parent, key.Public(), signer)
	must(ca.t, err)
	leaf, err := x509.ParseCertificate(der)
	must(ca.t, err)
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: leaf}
}

func must(t T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
