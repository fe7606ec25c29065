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

// takeTurn keeps other processes from the lockers until the file is closed. It is nil if that cannot be done.
func (l *locker) takeTurn() *os.File {
	turn, _ := hold(filepath.Dir(l.dir), false, true)
	return turn
}

func (l *locker) has(name string) bool {
	_, err := os.Lstat(filepath.Join(l.dir, name))
	return !errors.Is(err, fs.ErrNotExist)
}

// empty removes what nobody needs any more, and the locker if that is all. The mounts
// in it belong to the jail's namespace, so from here they are empty folders.
func (l *locker) empty() {
	if l.has(keeperName) {
		return
	}
	removeAll(filepath.Join(l.dir, shelfDir))
	if !l.has(sealsName) && !l.has(unkeptDir) {
		removeAll(l.dir)
	}
}

func removeAll(path string) {
	if os.RemoveAll(path) == nil {
		return
	}
	_ = filepath.WalkDir(path, func(path string, e fs.DirEntry, err error) error {
		if err == nil && e.IsDir() {
			_ = os.Chmod(path, 0o700) // such as Go's module cache
		}
		return nil
	})
	_ = os.RemoveAll(path)
}
