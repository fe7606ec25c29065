package certs

import (
	"cmp"
	"context"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/gofrs/flock"

	"github.com/postern-proxy/postern/internal/pemfile"
)

const (
	ringVersion = 1
	// retireAfter leaves every process the time to follow a switch before the old root leaves ca.pem.
	retireAfter = time.Minute
	lockTimeout = 5 * time.Second
)

// A ring is Postern's own roots. It is one file, replaced in one step, and the rest
// follows from it and the clock: so any process can finish what another began.
type ring struct {
	Version int `json:"version"`
	// Roots has one root, or the old and the new during a rotation.
	Roots    []storedRoot `json:"roots"`
	SwitchAt time.Time    `json:"switch_at,omitzero"`

	certs   []*x509.Certificate // of Roots
	signer  *signer
	unsaved bool
}

type storedRoot struct {
	Certificate string `json:"certificate"`
	Key         string `json:"key"`
}

// loadRing returns dir's roots as they stand now.
func loadRing(dir string) (*ring, error) {
	private := filepath.Join(dir, privateDir)
	r, err := readRing(private)
	if err == nil {
		err = r.resolve()
	}
	if err != nil && !errors.Is(err, fs.ErrPermission) {
		return nil, fmt.Errorf("the CA in %q: %w; restore it, or remove that folder and %q to make a new CA, which every sandbox must then trust",
			private, err, filepath.Join(dir, publicFile))
	}
	return r, err
}

func readRing(private string) (*ring, error) {
	// A first rotation writes the ring and then removes these, so they are read first.
	cert, certErr := pemfile.Read(filepath.Join(private, layoutDir, certName))
	key, keyErr := pemfile.Read(filepath.Join(private, layoutDir, keyName))
	text, err := pemfile.Read(filepath.Join(private, ringName))
	if errors.Is(err, fs.ErrNotExist) {
		return &ring{Version: ringVersion, Roots: []storedRoot{{string(cert), string(key)}}}, cmp.Or(certErr, keyErr)
	} else if err != nil {
		return nil, err
	}
	r := new(ring)
	switch err := json.Unmarshal(text, r); {
	case err == nil && r.Version > ringVersion:
		return nil, fmt.Errorf("%s has version %d, which needs a newer Postern", ringName, r.Version)
	case err != nil, r.Version != ringVersion, len(r.Roots) == 0, len(r.Roots) > 2, r.rotating() == r.SwitchAt.IsZero():
		return nil, fmt.Errorf("%s is damaged", ringName) // err could quote a key
	}
	return r, nil
}

func (r *ring) rotating() bool { return len(r.Roots) > 1 }

// resolve drops a root whose time is up, and parses the rest.
func (r *ring) resolve() (err error) {
	now := time.Now()
	if r.rotating() && !now.Before(r.SwitchAt.Add(retireAfter)) {
		r.Roots, r.SwitchAt, r.unsaved = r.Roots[1:], time.Time{}, true
	}
	r.certs = nil
	for _, root := range r.Roots {
		certs, err := decodeCerts([]byte(root.Certificate))
		if err != nil {
			return err
		}
		r.certs = append(r.certs, certs[0])
	}
	signing := r.Roots[0]
	if r.rotating() && !now.Before(r.SwitchAt) {
		signing = r.Roots[1]
	}
	r.signer, err = parseSigner([]byte(signing.Certificate), []byte(signing.Key))
	return err
}

// settle brings dir up to date. With nothing to do, it takes no lock and writes nothing.
// If only the writing fails, it returns the ring as well as the error.
func settle(dir string) (*ring, error) {
	r, err := loadRing(dir)
	if err != nil || !r.unsaved && len(leftovers(dir)) == 0 && published(dir, encodeCerts(r.certs...)) {
		return r, err
	}
	updated, err := update(dir, func(*ring) error { return nil })
	return cmp.Or(updated, r), err
}

// update changes the ring under a lock, which a crash releases.
func update(dir string, change func(*ring) error) (*ring, error) {
	ctx, cancel := context.WithTimeout(context.Background(), lockTimeout)
	defer cancel()
	lock := flock.New(filepath.Join(dir, privateDir), flock.SetFlag(os.O_RDONLY))
	if _, err := lock.TryLockContext(ctx, 5*time.Millisecond); err != nil {
		return nil, fmt.Errorf("locking %q: %w", lock.Path(), err)
	}
	defer lock.Close()
	r, err := loadRing(dir)
	if err != nil {
		return nil, err
	}
	if err := change(r); err != nil {
		return nil, err
	}
	return r, r.save(dir)
}

func (r *ring) save(dir string) error {
	if r.unsaved {
		text, err := json.MarshalIndent(r, "", "  ")
		if err != nil {
			return err
		}
		staging := filepath.Join(dir, privateDir, ringStaging)
		_ = os.Remove(staging) // a crash may have left one
		if err := replaceFile(filepath.Join(dir, privateDir, ringName), staging, text, 0o600); err != nil {
			return err
		}
	}
	err := publish(dir, encodeCerts(r.certs...))
	for _, path := range leftovers(dir) {
		err = errors.Join(err, os.RemoveAll(path))
	}
	return err
}

// leftovers are copies of keys that nothing reads any more.
func leftovers(dir string) []string {
	private := filepath.Join(dir, privateDir)
	paths := []string{filepath.Join(private, ringStaging)}
	if !missing(filepath.Join(private, ringName)) {
		paths = append(paths, filepath.Join(private, layoutDir))
	}
	return slices.DeleteFunc(paths, missing)
}
