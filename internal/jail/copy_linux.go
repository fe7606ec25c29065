package jail

import (
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// A copier copies from a folder of the skeleton to the host's. Each of the host's
// is opened as a root, so a symlink that another jail plants meanwhile leads nowhere.
type copier struct {
	from, to *os.Root
	files    *Files
}

// move works only from the shelf, which is on the host's file system.
func (c copier) move(source, target string, flags uint) error {
	from, err := c.from.Open(".")
	if err != nil {
		return err
	}
	defer from.Close()
	to, err := c.to.Open(".")
	if err != nil {
		return err
	}
	defer to.Close()
	return unix.Renameat2(int(from.Fd()), source, int(to.Fd()), target, flags)
}

// entry gives the copy another name if its own is taken: it may be all that is left of a moved file.
func (c copier) entry(name string) error {
	info, err := c.from.Lstat(name)
	if err != nil {
		return err
	}
	if err = c.copyAs(info, name); !errors.Is(err, fs.ErrExist) {
		return err
	}
	if taken, err := c.to.Lstat(name); err == nil && taken.IsDir() && info.IsDir() {
		return c.contents(name, name)
	}
	other := name + ".postern-" + rand.Text()[:6]
	if err = c.copyAs(info, other); err == nil {
		c.files.Renamed = append(c.files.Renamed, filepath.Join(c.to.Name(), other))
	}
	return err
}

func (c copier) copyAs(info fs.FileInfo, name string) (err error) {
	if info.Mode().Type()&^(fs.ModeSymlink|fs.ModeDir) != 0 {
		return nil // a socket or pipe ends with its processes
	}
	if c.move(info.Name(), name, unix.RENAME_NOREPLACE) == nil {
		return nil
	}
	switch info.Mode().Type() {
	case fs.ModeSymlink:
		target, err := c.from.Readlink(info.Name())
		if err != nil {
			return err
		}
		return c.to.Symlink(target, name)
	case fs.ModeDir:
		if err = c.to.Mkdir(name, 0o700); err == nil {
			err = c.contents(info.Name(), name)
		}
	default:
		err = c.file(info.Name(), name)
	}
	if err != nil {
		return err
	}
	return errors.Join(c.to.Chmod(name, info.Mode().Perm()), c.to.Chtimes(name, info.ModTime(), info.ModTime()))
}

func (c copier) contents(source, target string) error {
	_ = c.from.Chmod(source, 0o700) // the command may have left it unreadable
	from, err := c.from.OpenRoot(source)
	if err != nil {
		return err
	}
	defer from.Close()
	to, err := c.to.OpenRoot(target)
	if err != nil {
		return err
	}
	defer to.Close()
	entries, err := fs.ReadDir(from.FS(), ".")
	for _, e := range entries {
		if failure := (copier{from, to, c.files}).entry(e.Name()); failure != nil {
			err = failure
		}
	}
	return err
}

func (c copier) file(source, target string) error {
	_ = c.from.Chmod(source, 0o600) // as in contents
	from, err := c.from.Open(source)
	if err != nil {
		return err
	}
	defer from.Close()
	to, err := c.to.OpenFile(target, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(to, from)
	return errors.Join(err, to.Close())
}
