// Package certs is the certificate authority behind Postern's TLS termination.
//
// Open makes a root on first use and keeps it. The root signs a week-long
// intermediate whose key exists only in memory, and the intermediate signs
// three-day leaves on demand. Both renew when next needed. The root never
// changes by itself, because sandbox images have it built in.
//
// Give sandboxes ca.pem and nothing else from the folder: whoever reads the
// root's key can pose as any host to them. For the same reason, trust the root
// only in sandboxes. Leaf is not a policy check. It signs any well-formed name,
// so that a refusal can be delivered inside TLS.
package certs

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"os"
	"time"
)

// Options say where the CA is kept.
type Options struct {
	// Dir holds the public ca.pem and, without CertFile, the root that Open makes.
	Dir string
	// CertFile and KeyFile are the operator's own CA, in PEM. CertFile is a
	// root, or a chain that starts with the key's certificate and leads upwards.
	CertFile, KeyFile string
}

// Authority issues leaves. It is safe for concurrent use.
type Authority struct {
	rootPEM []byte
	leaves  *leafCache
}

// Open loads the CA, or makes one if Dir has never held any, and writes its
// root to Dir/ca.pem. Several processes may open one folder at once.
func Open(opts Options) (*Authority, error) {
	if opts.Dir == "" {
		return nil, errors.New("no folder is given for the CA")
	}
	if (opts.CertFile == "") != (opts.KeyFile == "") {
		return nil, errors.New("a supplied CA needs both cert_file and key_file")
	}
	if err := os.MkdirAll(opts.Dir, 0o755); err != nil { //nolint:gosec // ca.pem is public; the key has a private subfolder
		return nil, fmt.Errorf("making the CA's folder: %w", err)
	}
	ca, err := opts.load()
	if err != nil {
		return nil, err
	}
	issuer := &renewingSigner{source: localSource(ca)}
	if _, err := issuer.current(context.Background()); err != nil {
		return nil, err
	}
	rootPEM := encodeCerts(ca.top())
	if err := publish(opts.Dir, rootPEM); err != nil {
		return nil, fmt.Errorf("writing %s: %w", publicFile, err)
	}
	return &Authority{rootPEM: rootPEM, leaves: newLeafCache(issuer, cachedLeaves)}, nil
}

func (o Options) load() (*signer, error) {
	if o.CertFile != "" {
		return loadSigner(o.CertFile, o.KeyFile)
	}
	return keptRoot(o.Dir)
}

// Leaf returns a certificate for host: a lower-case DNS name with no final dot,
// or an IP literal with no brackets. The caller must not change it.
func (a *Authority) Leaf(ctx context.Context, host string) (*tls.Certificate, error) {
	return a.leaves.get(ctx, host)
}

// RootPEM returns what sandboxes must trust: the content of ca.pem.
func (a *Authority) RootPEM() []byte { return bytes.Clone(a.rootPEM) }

// Close stops the cache's background work.
func (a *Authority) Close() { a.leaves.stop() }

const (
	day = 24 * time.Hour

	// backdate lets a sandbox with a slow clock, such as a restored snapshot, verify a new certificate.
	backdate = day

	rootLifetime = 3650 * day
	// An intermediate is replaced half-way, when it still outlives any leaf.
	intermediateLifetime = 7 * day
	leafLifetime         = 3 * day
	// leafUse is how long a leaf is served. The rest of its life allows for fast clocks.
	leafUse = day
)
