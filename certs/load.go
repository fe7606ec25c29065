package certs

import (
	"crypto"
	"crypto/rsa"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/postern-proxy/postern/internal/pemfile"
)

const minRSABits = 2048

// loadSigner reads a CA and checks that clients would accept what it signs.
func loadSigner(certFile, keyFile string) (*signer, error) {
	certPEM, err := pemfile.Read(certFile)
	if err != nil {
		return nil, fmt.Errorf("reading the CA's certificate: %w", err)
	}
	keyPEM, err := pemfile.Read(keyFile)
	if err != nil {
		return nil, fmt.Errorf("reading the CA's key: %w", err)
	}
	ca, err := parseSigner(certPEM, keyPEM)
	if err != nil {
		return nil, fmt.Errorf("the CA in %q and %q: %w", certFile, keyFile, err)
	}
	return ca, nil
}

func parseSigner(certPEM, keyPEM []byte) (*signer, error) {
	pair, err := pemfile.ParsePair(certPEM, keyPEM)
	if err != nil {
		return nil, err
	}
	chain, err := x509.ParseCertificates(slices.Concat(pair.Certificate...))
	if err != nil {
		return nil, err
	}
	if err := checkChain(chain); err != nil {
		return nil, err
	}
	key, ok := pair.PrivateKey.(crypto.Signer)
	if !ok {
		return nil, errors.New("the key cannot sign")
	}
	return &signer{key: key, chain: chain}, nil
}

func checkChain(chain []*x509.Certificate) error {
	for i, cert := range chain {
		if err := checkCA(cert, chain[:i]); err != nil {
			return fmt.Errorf("certificate %q %w", cert.Subject, err)
		}
	}
	return nil
}

// checkCA says why cert cannot stand above the CAs below it. Its errors continue a sentence.
func checkCA(cert *x509.Certificate, below []*x509.Certificate) error {
	now := time.Now()
	rsaKey, isRSA := cert.PublicKey.(*rsa.PublicKey)
	switch {
	case !cert.IsCA:
		return errors.New("is not a CA: it lacks basicConstraints CA:TRUE")
	case cert.KeyUsage != 0 && cert.KeyUsage&x509.KeyUsageCertSign == 0:
		return errors.New("lacks the key usage keyCertSign")
	case !servesTLS(cert):
		return errors.New("lacks the extended key usage serverAuth")
	case isRSA && rsaKey.N.BitLen() < minRSABits:
		return fmt.Errorf("has an RSA key of fewer than %d bits", minRSABits)
	case now.Before(cert.NotBefore):
		return fmt.Errorf("is not valid until %s", cert.NotBefore.Format(time.RFC3339))
	case now.After(cert.NotAfter):
		return fmt.Errorf("expired on %s", cert.NotAfter.Format(time.DateOnly))
	case cert.MaxPathLen >= 0 && cert.MaxPathLen < len(below):
		return fmt.Errorf("has a path length of %d, too short for the chain", cert.MaxPathLen)
	case len(below) == 0:
		return nil
	}
	if err := below[len(below)-1].CheckSignatureFrom(cert); err != nil {
		return fmt.Errorf("did not sign the certificate before it: %w", err)
	}
	return nil
}

func servesTLS(cert *x509.Certificate) bool {
	return len(cert.ExtKeyUsage)+len(cert.UnknownExtKeyUsage) == 0 ||
		slices.Contains(cert.ExtKeyUsage, x509.ExtKeyUsageServerAuth) ||
		slices.Contains(cert.ExtKeyUsage, x509.ExtKeyUsageAny)
}
