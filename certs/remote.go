package certs

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"
	"time"
)

// A Remote is a CA whose key is kept elsewhere.
type Remote interface {
	// SignIntermediate returns, in PEM, a CA certificate of path length 0 and then its issuers up to the root.
	SignIntermediate(context.Context, Request) ([]byte, error)
}

// Request describes the intermediate that a Remote is to sign. The Remote chooses its lifetime.
type Request struct {
	CSR        []byte // in PEM
	CommonName string
	// Backdate is how long ago it should have become valid, as far as its issuer was valid then.
	Backdate time.Duration
	// PermittedDomains and ExcludedRanges (in CIDR form) are its name constraints.
	PermittedDomains, ExcludedRanges []string
}

func remoteSource(remote Remote, domains []string) source {
	return func(ctx context.Context) (*signer, error) {
		key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
		if err != nil {
			return nil, err
		}
		request, err := newRequest(key, domains)
		if err != nil {
			return nil, err
		}
		chainPEM, err := remote.SignIntermediate(ctx, request)
		if err != nil {
			return nil, err
		}
		ca, err := acceptChain(chainPEM, key, domains)
		if err != nil {
			return nil, fmt.Errorf("the signed chain is unusable: %w", err)
		}
		return ca, nil
	}
}

func newRequest(key *ecdsa.PrivateKey, domains []string) (Request, error) {
	template := caTemplate("Intermediate", 0, 0)
	constrain(template, domains)
	csr, err := x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{Subject: template.Subject}, key)
	request := Request{
		CSR:        pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: csr}),
		CommonName: template.Subject.CommonName, Backdate: backdate, PermittedDomains: domains,
	}
	for _, excluded := range template.ExcludedIPRanges {
		request.ExcludedRanges = append(request.ExcludedRanges, excluded.String())
	}
	return request, err
}

// acceptChain holds the remote to what was asked of it: it may ignore a setting that it does not know.
func acceptChain(chainPEM []byte, key *ecdsa.PrivateKey, domains []string) (*signer, error) {
	chain, err := decodeCerts(chainPEM)
	if err != nil {
		return nil, err
	}
	ca := &signer{key: key, chain: slices.CompactFunc(chain, (*x509.Certificate).Equal)}
	switch {
	case len(ca.chain) < 2:
		return nil, errors.New("it lacks the issuer")
	case !key.PublicKey.Equal(ca.chain[0].PublicKey):
		return nil, errors.New("it is for another key")
	case ca.chain[0].MaxPathLen != 0:
		return nil, errors.New("its path length is not 0")
	case !ca.confinedTo(domains):
		return nil, errors.New("it lacks name constraints that were asked for")
	}
	return ca, checkChain(ca.chain)
}

func decodeCerts(text []byte) ([]*x509.Certificate, error) {
	var der []byte
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		der = append(der, block.Bytes...)
	}
	if len(der) == 0 {
		return nil, errors.New("there is no PEM certificate")
	}
	return x509.ParseCertificates(der)
}
