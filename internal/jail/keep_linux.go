package jail

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// keep takes to the host what the command did to the names directly in rebuilt
// folders. It undoes none of the host's own work. No process of the jail is left by now.
func (p *plan) keep(skeleton *os.File, result *Result) {
	var removed []string
	for _, f := range p.Folders {
		if (f.Path == "/run" || below(f.Path, "/run")) && f.Path != p.dir {
			continue
		}
		from, err := p.open(skeleton, f.Path)
		if err != nil {
			result.Lost = append(result.Lost, f.Path)
			continue
		}
		removed = append(removed, p.Shelf.removed(f, from)...)
		p.keepFolder(f, from, result)
		_ = from.Close()
	}
	if result.Lost == nil { // or a file that was moved could be gone from both places
		for _, path := range removed {
			_ = os.Remove(path)
		}
	}
}

// open returns a rebuilt folder, with nothing mounted in it.
func (p *plan) open(skeleton *os.File, path string) (*os.Root, error) {
	top := fmt.Sprintf("/proc/self/fd/%d", skeleton.Fd())
	if p.Shelf.holds(path) {
		top, path = p.Shelf.Dir, path[len(p.Shelf.Home):]
	}
	root, err := os.OpenRoot(top)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	return root.OpenRoot("." + path)
}

func (p *plan) keepFolder(f folder, from *os.Root, result *Result) {
	shown := make(map[string]entry, len(f.Entries))
	for _, e := range f.Entries {
		shown[e.Name] = e
	}
	c := copier{from: from, result: result}
	found, _ := fs.ReadDir(from.FS(), ".") // it is open already
	for _, e := range found {
		path := filepath.Join(f.Path, e.Name())
		old, wasShown := shown[e.Name()]
		if wasShown && !old.Linked && old.stillAt(from) || p.rebuilt[path] || p.withheld[path] {
			continue
		}
		if c.to == nil && os.MkdirAll(f.Path, 0o700) == nil {
			c.to, _ = os.OpenRoot(f.Path)
		}
		kept := c.to != nil && (old.Linked && p.Shelf.settle(c, path) || c.entry(e.Name()) == nil)
		if !kept {
			result.Lost = append(result.Lost, path)
		}
	}
	if c.to != nil {
		_ = c.to.Close()
	}
}

// stillAt is false for a symlink that the command replaced, as `sed -i` does.
func (e entry) stillAt(folder *os.Root) bool {
	if e.Type != fs.ModeSymlink {
		return true
	}
	target, _ := folder.Readlink(e.Name)
	return target == e.Target
}

// A copier copies from a folder of the skeleton to the host's. Each of the host's
// is opened as a root, so a symlink that another jail plants meanwhile leads nowhere.
type copier struct {
	from, to *os.Root
	result   *Result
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
		c.result.Renamed = append(c.result.Renamed, filepath.Join(c.to.Name(), other))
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
