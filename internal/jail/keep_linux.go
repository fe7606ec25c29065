package jail

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

// keep copies to the host what the command made directly in rebuilt folders,
// which until now was only in memory. It replaces nothing, and returns the
// names that it could not copy. No process of the jail is left by now.
func (p *plan) keep(skeleton *os.File) (lost []string) {
	root, err := os.OpenRoot(fmt.Sprintf("/proc/self/fd/%d", skeleton.Fd()))
	if err != nil {
		return []string{"/"}
	}
	defer root.Close()
	for _, f := range p.Folders {
		if (f.Path == "/run" || below(f.Path, "/run")) && f.Path != p.dir {
			continue
		}
		bound := make(map[string]bool, len(f.Entries))
		for _, e := range f.Entries {
			bound[e.Name] = true
		}
		found, _ := fs.ReadDir(root.FS(), filepath.Clean("."+f.Path)) // the command may have removed it
		for _, e := range found {
			path := filepath.Join(f.Path, e.Name())
			if bound[e.Name()] || p.rebuilt[path] || p.withheld[path] {
				continue
			}
			if os.MkdirAll(f.Path, 0o700) != nil || copyOut(root, path) != nil {
				lost = append(lost, path)
			}
		}
	}
	return lost
}

// copyOut copies the skeleton's path to the host's. The host's side is opened
// as a root, so a symlink that another jail plants meanwhile leads nowhere.
func copyOut(skeleton *os.Root, path string) error {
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
	return copyEntry(from, to, filepath.Base(path))
}

func copyEntry(from, to *os.Root, name string) error {
	info, err := from.Lstat(name)
	if err != nil {
		return err
	}
	switch info.Mode().Type() {
	case fs.ModeSymlink:
		target, err := from.Readlink(name)
		if err != nil {
			return err
		}
		return to.Symlink(target, name)
	case fs.ModeDir:
		err = copyFolder(from, to, name)
	case 0:
		err = copyFile(from, to, name)
	default:
		return nil // a socket or pipe ends with its processes
	}
	if err != nil {
		return err
	}
	return errors.Join(to.Chmod(name, info.Mode().Perm()), to.Chtimes(name, info.ModTime(), info.ModTime()))
}

func copyFolder(from, to *os.Root, name string) error {
	entries, err := fs.ReadDir(from.FS(), name)
	if err != nil {
		return err
	}
	if err := to.Mkdir(name, 0o700); err != nil {
		return err
	}
	for _, e := range entries {
		if failure := copyEntry(from, to, filepath.Join(name, e.Name())); failure != nil {
			err = failure
		}
	}
	return err
}

func copyFile(from, to *os.Root, name string) error {
	source, err := from.Open(name)
	if err != nil {
		return err
	}
	defer source.Close()
	target, err := to.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(target, source)
	return errors.Join(err, target.Close())
}
