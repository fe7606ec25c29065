package certs

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync/atomic"
	"syscall"

	"github.com/caddyserver/certmagic"

	"github.com/postern-proxy/postern/internal/pemfile"
)

// The folder's layout:
//
//	ca.pem           a public copy of the roots in use
//	ca/v1/root.pem   the root that Postern made
//	ca/v1/root.key
//	ca/roots.json    takes the place of ca/v1 from the first rotation on
const (
	publicFile  = "ca.pem"
	privateDir  = "ca"
	layoutDir   = "v1"
	certName    = "root.pem"
	keyName     = "root.key"
	ringName    = "roots.json"
	ringStaging = "roots.json.new"
)

// publicRoots is ca.pem.
type publicRoots struct {
	dir string
	pem atomic.Pointer[[]byte]
}

// publishing makes sure that ca.pem has the root of each CA from next before that CA is used.
func (p *publicRoots) publishing(next source) source {
	return func(ctx context.Context) (*signer, error) {
		ca, err := next(ctx)
		if err != nil {
			return nil, err
		}
		rootPEM := encodeCerts(ca.top())
		if err := publish(p.dir, rootPEM); err != nil {
			return nil, err
		}
		p.pem.Store(&rootPEM)
		return ca, nil
	}
}

// unused is whether dir has no trace of a CA. A process starting beside this one writes
// these in the opposite order, so its work in progress cannot look like a lost key.
func unused(dir string) bool {
	return missing(filepath.Join(dir, publicFile)) && missing(filepath.Join(dir, privateDir))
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

func published(dir string, rootPEM []byte) bool {
	have, err := pemfile.Read(filepath.Join(dir, publicFile))
	return err == nil && bytes.Equal(have, rootPEM)
}

// publish leaves a correct ca.pem alone: the folder may be read-only, or the file mounted in a sandbox.
func publish(dir string, rootPEM []byte) error {
	if published(dir, rootPEM) {
		return nil
	}
	return replaceFile(filepath.Join(dir, publicFile), filepath.Join(dir, ".ca-"+rand.Text()), rootPEM, 0o644)
}

// replaceFile gives path its new content in one step, by way of staging.
func replaceFile(path, staging string, data []byte, mode fs.FileMode) error {
	defer os.Remove(staging) // gone already unless a step failed
	err := writeSynced(staging, data, mode)
	if err == nil {
		err = os.Rename(staging, path)
	}
	if err != nil {
		return fmt.Errorf("writing %s: %w", filepath.Base(path), err)
	}
	return syncDir(filepath.Dir(path))
}

// writeSynced makes a new file with exactly this mode, whatever the umask.
func writeSynced(path string, data []byte, mode fs.FileMode) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	// After `sudo postern ca rotate`, the service's user must still be able to read its keys.
	if folder, err := os.Stat(filepath.Dir(path)); err == nil && os.Geteuid() == 0 {
		if owner, ok := folder.Sys().(*syscall.Stat_t); ok {
			_ = f.Chown(int(owner.Uid), int(owner.Gid)) // a root that may not do so is the folder's only user
		}
	}
	_, err = f.Write(data)
	return errors.Join(err, f.Chmod(mode), f.Sync(), f.Close())
}

func syncDir(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}
