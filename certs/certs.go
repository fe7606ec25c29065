// Package certs is the certificate authority behind Postern's TLS termination.
//
// Open makes a root on first use and keeps it. The root signs a week-long
// intermediate whose key exists only in memory, and the intermediate signs
// three-day leaves on demand. Both renew by themselves. The root never does,
// because sandbox images have it built in: Rotate replaces it with notice. To
// keep the root's key off the machine altogether, give Open a Remote.
//
// Give sandboxes ca.pem and nothing else from the folder: whoever reads the
// root's key can pose as any host to them. For the same reason, trust the root
// only in sandboxes. Leaf is not a policy check. It signs any well-formed name
// within the name constraints, so that a refusal can be delivered inside TLS.
package certs

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"
)

// Options say where the CA is kept.
type Options struct {
	// Dir holds the public ca.pem and, without CertFile or Remote, the root that Open makes.
	Dir string
	// CertFile and KeyFile are the operator's own CA, in PEM. CertFile is a
	// root, or a chain that starts with the key's certificate and leads upwards.
	CertFile, KeyFile string
	// Remote signs the intermediates. Open fails if it does not answer.
	Remote Remote
	// NameConstraints, if any, are the only domains that the intermediate is good for, with the names below them.
	NameConstraints []string
	// Warn, if set, hears of failures in renewing the intermediate or following a rotation.
	Warn func(error)
}

// Authority issues leaves. It is safe for concurrent use.
type Authority struct {
	public *publicRoots
	kept   *keptSource // nil unless the root is Postern's own
	issuer *renewingSigner
	leaves *leafCache
	stop   func()
}

// Open loads the CA, or makes one if Dir has never held any, and writes its
// root to Dir/ca.pem. Several processes may open one folder at once.
func Open(opts Options) (*Authority, error) {
	switch {
	case opts.Dir == "":
		return nil, errors.New("no folder is given for the CA")
	case (opts.CertFile == "") != (opts.KeyFile == ""):
		return nil, errors.New("a supplied CA needs both cert_file and key_file")
	case opts.CertFile != "" && opts.Remote != nil:
		return nil, errors.New("a CA is either supplied or remote, not both")
	}
	if opts.Warn == nil {
		opts.Warn = func(error) {}
	}
	if err := os.MkdirAll(opts.Dir, 0o755); err != nil {
		return nil, fmt.Errorf("making the CA's folder: %w", err)
	}
	a := &Authority{public: &publicRoots{dir: opts.Dir}}
	source, err := a.openSource(opts)
	if err != nil {
		return nil, err
	}
	a.issuer = &renewingSigner{source: source, warn: opts.Warn}
	if _, err := a.issuer.current(context.Background()); err != nil {
		return nil, err
	}
	a.leaves = newLeafCache(a.issuer, cachedLeaves)
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { a.maintain(ctx) })
	a.stop = func() { cancel(); running.Wait() }
	return a, nil
}

func (a *Authority) openSource(opts Options) (source, error) {
	switch {
	case opts.Remote != nil:
		return a.public.publishing(remoteSource(opts.Remote, opts.NameConstraints)), nil
	case opts.CertFile != "":
		ca, err := loadSigner(opts.CertFile, opts.KeyFile)
		if err != nil {
			return nil, err
		}
		return a.public.publishing(func(context.Context) (*signer, error) { return ca.delegate(opts.NameConstraints) }), nil
	}
	var err error
	a.kept, err = openKept(a.public, opts.Warn)
	return func(context.Context) (*signer, error) { return a.kept.root.Load().delegate(opts.NameConstraints) }, err
}

// maintain renews ahead of need. Its waits are short because a timer does not count time spent suspended.
func (a *Authority) maintain(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(min(time.Until(a.issuer.held.Load().renewAt), time.Minute)):
			a.followRotation()
			_, _ = a.issuer.renew(ctx) // it warns
		}
	}
}

func (a *Authority) followRotation() {
	if a.kept != nil && a.kept.switched() {
		a.issuer.replace()
	}
}

// Leaf returns a certificate for host: a lower-case DNS name with no final dot,
// or an IP literal with no brackets. The caller must not change it.
func (a *Authority) Leaf(ctx context.Context, host string) (*tls.Certificate, error) {
	a.followRotation()
	return a.leaves.get(ctx, host)
}

// RootPEM returns what sandboxes must trust: the content of ca.pem.
func (a *Authority) RootPEM() []byte { return bytes.Clone(*a.public.pem.Load()) }

// Expiry returns when the root in use runs out, and when the chain that signs leaves does.
func (a *Authority) Expiry() (root, intermediate time.Time) {
	ca := a.issuer.held.Load().signer
	return ca.top().NotAfter, ca.expiry()
}

// Close stops the background work.
func (a *Authority) Close() {
	a.stop()
	a.leaves.stop()
}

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
