package certs

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/caddyserver/certmagic"
)

// The folder's layout:
//
//	ca.pem           a public copy of the root in use
//	ca/v1/root.pem   the root that Postern made
//	ca/v1/root.key
const (
	publicFile = "ca.pem"
	privateDir = "ca"
	layoutDir  = "v1"
	certName   = "root.pem"
	keyName    = "root.key"
)

// keptRoot loads dir's root. It makes one only where there is no trace of an earlier one.
func keptRoot(dir string) (*signer, error) {
	public, private := filepath.Join(dir, publicFile), filepath.Join(dir, privateDir)
	// A process starting beside this one writes these in the opposite order,
	// so its work in progress cannot look like a lost key.
	if missing(public) && missing(private) {
		if err := createRoot(dir); err != nil {
			return nil, fmt.Errorf("making the CA: %w", err)
		}
	}
	root, err := loadSigner(filepath.Join(private, layoutDir, certName), filepath.Join(private, layoutDir, keyName))
	if err != nil && !errors.Is(err, fs.ErrPermission) {
		return nil, fmt.Errorf("%w; restore it, or remove %q and %q to make a new CA, which every sandbox must then trust", err, private, public)
	}
	return root, err
}

func missing(path string) bool {
	_, err := os.Lstat(path)
	return errors.Is(err, fs.ErrNotExist)
}

// createRoot moves a finished folder into place. That fails if another
// process got there first, so no lock is needed and a crash leaves no half.
func createRoot(dir string) error {
	root, err := newRoot()
	if err != nil {
		return err
	}
	keyPEM, err := certmagic.PEMEncodePrivateKey(root.key)
	if err != nil {
		return err
	}
	staging, err := os.MkdirTemp(dir, ".ca-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(staging) // gone already unless the rename failed
	files := filepath.Join(staging, layoutDir)
	if err := os.Mkdir(files, 0o700); err != nil {
		return err
	}
	if err := errors.Join(
		writeSynced(filepath.Join(files, keyName), keyPEM, 0o600),
		writeSynced(filepath.Join(files, certName), encodeCerts(root.top()), 0o600),
		syncDir(files), syncDir(staging),
	); err != nil {
		return err
	}
	if err := os.Rename(staging, filepath.Join(dir, privateDir)); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return syncDir(dir)
}

// publish leaves a correct ca.pem alone: the folder may be read-only, or the file mounted in a sandbox.
func publish(dir string, rootPEM []byte) error {
	path := filepath.Join(dir, publicFile)
	if have, err := readPEM(path); err == nil && bytes.Equal(have, rootPEM) {
		return nil
	}
	staging := filepath.Join(dir, ".ca-"+rand.Text())
	defer os.Remove(staging) // gone already unless a step failed
	if err := writeSynced(staging, rootPEM, 0o644); err != nil {
		return err
	}
	return os.Rename(staging, path)
}

// writeSynced makes a new file with exactly this mode, whatever the umask.
func writeSynced(path string, data []byte, mode fs.FileMode) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode) //nolint:gosec // inside the operator's folder
	if err != nil {
		return err
	}
	_, err = f.Write(data)
	return errors.Join(err, f.Chmod(mode), f.Sync(), f.Close())
}

func syncDir(path string) error {
	f, err := os.Open(path) //nolint:gosec // inside the operator's folder
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}
