package jail

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

const (
	lockersDir = "jails"
	lockName   = "lock"
)

// A locker is one jail's folder in [Spec.State]. It outlives a Postern that is
// killed, and others tell that by its lock.
type locker struct {
	dir  string
	held *os.File
}

// hold locks a folder by a file in it, since NFS shares no lock on the folder itself.
func hold(dir string, create, wait bool) (*os.File, error) {
	flags, how := os.O_RDWR, unix.LOCK_EX
	if create {
		flags |= os.O_CREATE
	}
	if !wait {
		how |= unix.LOCK_NB
	}
	file, err := os.OpenFile(filepath.Join(dir, lockName), flags, 0o600)
	if err != nil {
		return nil, err
	}
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		err = unix.Flock(int(file.Fd()), how)
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// newLocker returns nil if this user cannot keep state there.
func newLocker(state string) *locker {
	all := filepath.Join(state, lockersDir)
	if state == "" || os.MkdirAll(all, 0o700) != nil {
		return nil
	}
	turn, err := hold(all, true, true) // or the locker could be taken for abandoned before it has its lock
	if err != nil {
		return nil
	}
	defer turn.Close()
	l := new(locker)
	if l.dir, err = os.MkdirTemp(all, ""); err != nil {
		return nil
	}
	if l.held, err = hold(l.dir, true, false); err != nil {
		return nil
	}
	return l
}

// eachLocker visits the lockers one process at a time. That of a running jail has a nil held.
func eachLocker(state string, visit func(*locker) error) (failures error) {
	all := filepath.Join(state, lockersDir)
	turn, err := hold(all, false, true)
	if err != nil {
		return nil // no jail has had a locker here
	}
	defer turn.Close()
	entries, failures := os.ReadDir(all)
	for _, e := range entries {
		if e.IsDir() {
			l := &locker{dir: filepath.Join(all, e.Name())}
			l.held, _ = hold(l.dir, false, false)
			failures = errors.Join(failures, visit(l))
			_ = l.held.Close()
		}
	}
	return failures
}

// empty removes all but the seals, and then the locker if it has none. The mounts
// in it belong to the jail's namespace, so from here they are empty folders.
func (l *locker) empty() {
	for _, name := range []string{shelfDir, originalsDir} {
		path := filepath.Join(l.dir, name)
		if os.RemoveAll(path) != nil {
			_ = filepath.WalkDir(path, func(path string, e fs.DirEntry, err error) error {
				if err == nil && e.IsDir() {
					_ = os.Chmod(path, 0o700) // such as Go's module cache
				}
				return nil
			})
			_ = os.RemoveAll(path)
		}
	}
	if _, err := os.Lstat(filepath.Join(l.dir, sealsName)); err != nil {
		_ = os.RemoveAll(l.dir)
	}
}
