package jail

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

// keep copies to the host what the command made directly in rebuilt folders,
// which until now was only in memory. It replaces nothing. No process of the jail is left by now.
func (p *plan) keep(skeleton *os.File, result *Result) {
	root, err := os.OpenRoot(fmt.Sprintf("/proc/self/fd/%d", skeleton.Fd()))
	if err != nil {
		result.Lost = []string{"/"}
		return
	}
	defer root.Close()
	for _, f := range p.Folders {
		if (f.Path == "/run" || below(f.Path, "/run")) && f.Path != p.dir {
			continue
		}
		shown := make(map[string]entry, len(f.Entries))
		for _, e := range f.Entries {
			shown[e.Name] = e
		}
		found, _ := fs.ReadDir(root.FS(), filepath.Clean("."+f.Path)) // the command may have removed it
		for _, e := range found {
			path := filepath.Join(f.Path, e.Name())
			if old, ok := shown[e.Name()]; ok && old.stillAt(root, path) || p.rebuilt[path] || p.withheld[path] {
				continue
			}
			if os.MkdirAll(f.Path, 0o700) != nil || copyOut(root, path, result) != nil {
				result.Lost = append(result.Lost, path)
			}
		}
	}
}

// stillAt is false for a symlink that the command replaced, as `sed -i` does.
func (e entry) stillAt(skeleton *os.Root, path string) bool {
	if e.Type != fs.ModeSymlink {
		return true
	}
	target, _ := skeleton.Readlink("." + path)
	return target == e.Target
}

// A copier copies from a folder of the skeleton to the host's. Each of the host's
// is opened as a root, so a symlink that another jail plants meanwhile leads nowhere.
type copier struct {
	from, to *os.Root
	result   *Result
}

func copyOut(skeleton *os.Root, path string, result *Result) error {
	from, err := skeleton.OpenRoot("." + filepath.Dir(path))
	if err != nil {
		return err
	}
	defer from.Close()
	to, err := os.OpenRoot(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer to.Close()
	return copier{from, to, result}.entry(filepath.Base(path))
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
		c.result.Renamed = append(c.result.Renamed, filepath.Join(c.to.Name(), other))
	}
	return err
}

func (c copier) copyAs(info fs.FileInfo, name string) (err error) {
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
	case 0:
		err = c.file(info.Name(), name)
	default:
		return nil // a socket or pipe ends with its processes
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
		if failure := (copier{from, to, c.result}).entry(e.Name()); failure != nil {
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
