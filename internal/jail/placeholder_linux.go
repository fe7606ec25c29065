package jail

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

const placeholderMode = 0o400

// holdPlace puts an empty file where a frozen one is missing, since only a name
// that exists can be pinned. Jails share it under a lock, and the last to end
// removes it. It returns nil where none is needed.
func holdPlace(path string) (*os.File, error) {
	for range 10 {
		if info, err := os.Lstat(path); err == nil && !isPlaceholder(info) {
			return nil, nil
		}
		file, err := os.OpenFile(path, os.O_RDONLY|os.O_CREATE|unix.O_NOFOLLOW, placeholderMode)
		if errors.Is(err, unix.EROFS) || errors.Is(err, fs.ErrPermission) && !owned(filepath.Dir(path)) {
			return nil, nil // the command cannot create it either
		}
		if err != nil {
			return nil, err
		}
		if unix.Flock(int(file.Fd()), unix.LOCK_SH) == nil && stillPlaced(file) {
			return file, nil
		}
		_ = file.Close()
	}
	return nil, fmt.Errorf("cannot reserve the name %q", path)
}

func owned(path string) bool {
	var stat unix.Stat_t
	return unix.Stat(path, &stat) != nil || int(stat.Uid) == os.Geteuid()
}

func isPlaceholder(info fs.FileInfo) bool { return info.Mode() == placeholderMode && info.Size() == 0 }

func stillPlaced(file *os.File) bool {
	held, heldErr := file.Stat()
	named, namedErr := os.Lstat(file.Name())
	return heldErr == nil && namedErr == nil && os.SameFile(held, named) && isPlaceholder(named)
}

func (p *plan) release() {
	if p.locker != nil {
		p.locker.empty()
		_ = p.locker.held.Close()
	}
	for _, file := range p.placeholders {
		if unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB) == nil && stillPlaced(file) {
			_ = os.Remove(file.Name())
		}
		_ = file.Close()
	}
}
