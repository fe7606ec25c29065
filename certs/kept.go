package certs

import (
	"bytes"
	"fmt"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/postern-proxy/postern/internal/pemfile"
)

// A keptSource is Postern's own root, which another process may rotate.
type keptSource struct {
	public *publicRoots
	warn   func(error)
	root   atomic.Pointer[signer]

	looking sync.Mutex
	looked  time.Time
	failing bool
}

// openKept makes a root only where there is no trace of an earlier one.
func openKept(public *publicRoots, warn func(error)) (*keptSource, error) {
	if unused(public.dir) {
		if err := createRoot(public.dir); err != nil {
			return nil, fmt.Errorf("making the CA: %w", err)
		}
	}
	r, err := settle(public.dir)
	// A read-only folder may lag behind the clock, as long as ca.pem has the root that signs.
	if err != nil && (r == nil || !r.trustedBy(public.dir)) {
		return nil, err
	}
	k := &keptSource{public: public, warn: warn}
	k.adopt(r)
	return k, nil
}

func (r *ring) trustedBy(dir string) bool {
	have, err := pemfile.Read(filepath.Join(dir, publicFile))
	return err == nil && bytes.Contains(have, encodeCerts(r.signer.top()))
}

// switched is true once when another root has come to sign. It looks at most once a second, and never queues.
func (k *keptSource) switched() bool {
	if !k.looking.TryLock() {
		return false
	}
	defer k.looking.Unlock()
	now := time.Now().Round(0)
	if within(now, k.looked, k.looked.Add(time.Second)) {
		return false
	}
	k.looked = now
	if missing(filepath.Join(k.public.dir, privateDir, ringName)) {
		return false
	}
	r, err := settle(k.public.dir)
	if err != nil && !k.failing {
		k.warn(fmt.Errorf("following the CA's rotation: %w", err))
	}
	k.failing = err != nil
	return r != nil && r.trustedBy(k.public.dir) && !k.adopt(r).top().Equal(r.signer.top())
}

// adopt returns the root that signed before.
func (k *keptSource) adopt(r *ring) *signer {
	k.public.pem.Store(new(encodeCerts(r.certs...)))
	return k.root.Swap(r.signer)
}
