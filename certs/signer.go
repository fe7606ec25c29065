package certs

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net"
	"slices"
	"time"
)

// A signer is a CA's key with its chain: its own certificate first, then its issuers.
type signer struct {
	key   crypto.Signer
	chain []*x509.Certificate
}

func (s *signer) top() *x509.Certificate { return s.chain[len(s.chain)-1] }

// expiry is when the first certificate of the chain runs out.
func (s *signer) expiry() time.Time {
	return slices.MinFunc(s.chain, func(a, b *x509.Certificate) int { return a.NotAfter.Compare(b.NotAfter) }).NotAfter
}

func (s *signer) checkExpiry() error {
	if expiry := s.expiry(); !time.Now().Before(expiry) {
		return fmt.Errorf("the CA expired on %s", expiry.Format(time.DateOnly))
	}
	return nil
}

func newRoot() (*signer, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template := caTemplate("Root", rootLifetime, 1)
	cert, err := (&signer{key: key, chain: []*x509.Certificate{template}}).sign(template, key.Public())
	if err != nil {
		return nil, err
	}
	return &signer{key: key, chain: []*x509.Certificate{cert}}, nil
}

func (s *signer) newIntermediate(domains []string) (*signer, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template := caTemplate("Intermediate", intermediateLifetime, 0)
	template.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}
	constrain(template, domains)
	cert, err := s.sign(template, key.Public())
	if err != nil {
		return nil, err
	}
	return &signer{key: key, chain: append([]*x509.Certificate{cert}, s.chain...)}, nil
}

// newLeaf returns the chain to present for host. It leaves out the root, which the client has.
func (s *signer) newLeaf(host string, key crypto.PublicKey) ([]*x509.Certificate, error) {
	const maxCommonName = 64 // RFC 5280

	template := baseTemplate(leafLifetime)
	template.KeyUsage = x509.KeyUsageDigitalSignature
	template.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}
	if len(host) <= maxCommonName {
		template.Subject.CommonName = host
	}
	if ip := net.ParseIP(host); ip != nil {
		template.IPAddresses = []net.IP{ip}
	} else {
		template.DNSNames = []string{host}
	}
	leaf, err := s.sign(template, key)
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(append([]*x509.Certificate{leaf}, s.chain...), selfIssued), nil
}

func (s *signer) sign(template *x509.Certificate, key crypto.PublicKey) (*x509.Certificate, error) {
	if err := s.checkExpiry(); err != nil {
		return nil, err
	}
	if expiry := s.expiry(); template.NotAfter.After(expiry) {
		template.NotAfter = expiry
	}
	// Strict verifiers want a key identifier, which x509 derives only for CAs.
	keyDER, err := x509.MarshalPKIXPublicKey(key)
	if err != nil {
		return nil, err
	}
	id := sha256.Sum256(keyDER)
	template.SubjectKeyId = id[:20]

	der, err := x509.CreateCertificate(rand.Reader, template, s.chain[0], key, s.key)
	if err != nil {
		return nil, err
	}
	return x509.ParseCertificate(der)
}

func baseTemplate(lifetime time.Duration) *x509.Certificate {
	now := time.Now()
	return &x509.Certificate{
		Subject:               pkix.Name{Organization: []string{"Postern"}},
		NotBefore:             now.Add(-backdate),
		NotAfter:              now.Add(lifetime),
		BasicConstraintsValid: true,
	}
}

func caTemplate(role string, lifetime time.Duration, pathLen int) *x509.Certificate {
	template := baseTemplate(lifetime)
	template.Subject.CommonName = caName(role)
	template.IsCA = true
	template.KeyUsage = x509.KeyUsageCertSign | x509.KeyUsageCRLSign
	template.MaxPathLen, template.MaxPathLenZero = pathLen, pathLen == 0
	return template
}

// caName is never the same twice, because trust stores and the leaf cache tell issuers by name.
func caName(role string) string { return "Postern " + role + " " + rand.Text()[:8] }

func selfIssued(cert *x509.Certificate) bool { return slices.Equal(cert.RawSubject, cert.RawIssuer) }

func encodeCerts(certs ...*x509.Certificate) []byte {
	var out []byte
	for _, cert := range certs {
		out = append(out, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert.Raw})...)
	}
	return out
}
