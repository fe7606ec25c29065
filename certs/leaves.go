package certs

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/netip"
	"regexp"
	"sync"
	"time"

	"github.com/caddyserver/certmagic"
	"go.uber.org/zap"
	"golang.org/x/sync/singleflight"
)

const cachedLeaves = 2048

// A leafCache has certmagic obtain and hold leaves. It stays away from
// certmagic's handshake callback, which rejects names that real hosts have,
// retries a failed issuer while the client waits, and shares work by name
// across every CA in the process.
type leafCache struct {
	issuer  *renewingSigner
	cache   *certmagic.Cache
	issuing singleflight.Group
	stop    func()
}

func newLeafCache(issuer *renewingSigner, capacity int) *leafCache {
	c := &leafCache{issuer: issuer}
	c.cache = certmagic.NewCache(certmagic.CacheOptions{
		Capacity: capacity,
		Logger:   zap.NewNop(),
		GetConfigForCert: func(cert certmagic.Certificate) (*certmagic.Config, error) {
			return c.config(cert.Names[0]), nil
		},
	})
	c.stop = sync.OnceFunc(c.cache.Stop)
	return c
}

// config is good for one issuance. Its storage goes with it, so the cache's capacity bounds all that is kept.
func (c *leafCache) config(host string) *certmagic.Config {
	return certmagic.New(c.cache, certmagic.Config{
		Issuers:             []certmagic.Issuer{leafIssuer{c.issuer, host}},
		KeySource:           certmagic.StandardKeyGenerator{KeyType: certmagic.P256},
		Storage:             scratchStorage{},
		OnDemand:            &certmagic.OnDemandConfig{}, // no renewal in the background
		OCSP:                certmagic.OCSPConfig{DisableStapling: true},
		DisableARI:          true,
		DisableStorageCheck: true,
		Logger:              zap.NewNop(),
	})
}

func (c *leafCache) get(ctx context.Context, host string) (*tls.Certificate, error) {
	ca, err := c.issuer.current(ctx)
	if err != nil {
		return nil, err
	}
	if leaf := c.cached(host, ca); leaf != nil {
		return leaf, nil
	}
	if !canonical(host) {
		return nil, fmt.Errorf("%q is not a canonical host name or address", host)
	}
	if !ca.permits(host) {
		return nil, errOutsideConstraints
	}
	// Others may be waiting for this leaf, so one caller's leaving must not cancel it.
	leaf, err, _ := c.issuing.Do(host, func() (any, error) { return c.obtain(context.WithoutCancel(ctx), host, ca) })
	if err != nil {
		return nil, fmt.Errorf("issuing a certificate: %w", err)
	}
	return leaf.(*tls.Certificate), nil //nolint:forcetypeassert // obtain's result
}

// cached passes over the leaves of an earlier CA, which is about to expire or to lose its root.
func (c *leafCache) cached(host string, ca *signer) *tls.Certificate {
	now := time.Now()
	for _, cert := range c.cache.AllMatchingCertificates(host) {
		issued := cert.Leaf.NotBefore.Add(backdate)
		if within(now, issued, issued.Add(leafUse)) && bytes.Equal(cert.Leaf.RawIssuer, ca.chain[0].RawSubject) {
			return new(cert.Certificate)
		}
	}
	return nil
}

func (c *leafCache) obtain(ctx context.Context, host string, ca *signer) (*tls.Certificate, error) {
	if leaf := c.cached(host, ca); leaf != nil {
		return leaf, nil
	}
	c.cache.RemoveManaged([]certmagic.SubjectIssuer{{Subject: host}})
	config := c.config(host)
	if err := config.ObtainCertSync(ctx, host); err != nil {
		return nil, err
	}
	cert, err := config.CacheManagedCertificate(ctx, host)
	if err != nil {
		return nil, err
	}
	return &cert.Certificate, nil
}

var dnsName = regexp.MustCompile(`^[a-z0-9_-]+(\.[a-z0-9_-]+)*$`)

// canonical keeps out wildcards above all: the cache would serve one for other names.
func canonical(host string) bool {
	const maxName = 253
	if addr, err := netip.ParseAddr(host); err == nil {
		return addr.Unmap().WithZone("").String() == host
	}
	return len(host) <= maxName && dnsName.MatchString(host)
}

// A leafIssuer is the certmagic.Issuer for one host.
type leafIssuer struct {
	issuer *renewingSigner
	host   string
}

func (leafIssuer) IssuerKey() string { return "postern" }

func (i leafIssuer) Issue(ctx context.Context, csr *x509.CertificateRequest) (*certmagic.IssuedCertificate, error) {
	ca, err := i.issuer.current(ctx)
	if err != nil {
		return nil, err
	}
	chain, err := ca.newLeaf(i.host, csr.PublicKey)
	if err != nil {
		return nil, err
	}
	return &certmagic.IssuedCertificate{Certificate: encodeCerts(chain...)}, nil
}
