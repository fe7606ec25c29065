package jail

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const shelfDir, originalsDir = "home", "originals"

// A shelf is the home folder's part of the skeleton, kept on the home folder's
// own file system. There the host's files can be hard links and not mounts: a
// write still reaches the host at once, but the command can also rename,
// replace and remove them. The host's names follow when it ends.
type shelf struct {
	Home, Dir string
	// originals has a second link to each linked file, which keeps its inode from being reused.
	originals map[string]string
}

// shelve links what it can of the rebuilt folders in home. The rest is bound, as elsewhere.
func (p *plan) shelve(home string) {
	var ours, theirs unix.Stat_t
	if p.locker == nil || home == "/" || !p.rebuilt[home] ||
		unix.Stat(p.locker.dir, &ours) != nil || unix.Stat(home, &theirs) != nil || ours.Dev != theirs.Dev {
		return
	}
	s := shelf{Home: home, Dir: filepath.Join(p.locker.dir, shelfDir), originals: map[string]string{}}
	originals := filepath.Join(p.locker.dir, originalsDir)
	if errors.Join(os.Mkdir(s.Dir, 0o700), os.Mkdir(originals, 0o700)) != nil {
		return
	}
	for _, f := range p.Folders {
		if !s.holds(f.Path) || f.Mode&0o200 == 0 || os.MkdirAll(s.place(f.Path), 0o700) != nil {
			continue
		}
		for i, e := range f.Entries {
			path, original := filepath.Join(f.Path, e.Name), filepath.Join(originals, strconv.Itoa(len(s.originals)))
			if e.Type&^fs.ModeSymlink != 0 || p.onTrail[path] || os.Link(path, original) != nil {
				continue
			}
			s.originals[path] = original
			f.Entries[i].Linked = os.Link(original, s.place(path)) == nil
		}
	}
	p.Shelf = s
}

func (s shelf) holds(path string) bool {
	return s.Home != "" && (path == s.Home || below(path, s.Home))
}

func (s shelf) place(path string) string { return s.Dir + path[len(s.Home):] }

func changeTime(info fs.FileInfo) time.Time {
	return time.Unix(info.Sys().(*syscall.Stat_t).Ctim.Unix())
}

// unchangedSince reports whether the host still has the file that was linked, with no write after a time.
func (s shelf) unchangedSince(path string, then time.Time) bool {
	original, _ := os.Lstat(s.originals[path]) // SameFile is false for nil
	now, _ := os.Lstat(path)
	// A date in the future was set, and not left by a write.
	return os.SameFile(original, now) && (!now.ModTime().After(then) || now.ModTime().After(time.Now()))
}

// settle takes what is now under a linked name to the host. It is false if the host has other work there, and both must be kept.
func (s shelf) settle(c copier, path string) bool {
	name := filepath.Base(path)
	ours, err := c.from.Lstat(name)
	if err != nil {
		return false
	}
	if original, _ := os.Lstat(s.originals[path]); os.SameFile(original, ours) {
		// A write after the host replaced the file has reached only the old one.
		theirs, err := os.Lstat(path)
		return err != nil || os.SameFile(ours, theirs) || !ours.ModTime().After(changeTime(theirs))
	}
	return s.unchangedSince(path, changeTime(ours)) && c.move(name, name, 0) == nil
}

// removed lists the linked files of a folder that the command removed, and the host has not touched since.
func (s shelf) removed(f folder, from *os.Root) (paths []string) {
	self, err := from.Stat(".")
	if err != nil {
		return nil
	}
	for _, e := range f.Entries {
		if !e.Linked {
			continue
		}
		path := filepath.Join(f.Path, e.Name)
		if _, err := from.Lstat(e.Name); errors.Is(err, fs.ErrNotExist) && s.unchangedSince(path, changeTime(self)) {
			paths = append(paths, path)
		}
	}
	return paths
}
