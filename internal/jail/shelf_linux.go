package jail

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"
)

const (
	shelfDir   = "shelf"
	canaryName = "canary"
	// maxSubfolders keeps the start quick: the stub of each costs several times as much on a disk as in memory.
	maxSubfolders = 250
)

// A shelf is the home folder's part of the skeleton, kept on the home folder's
// own file system. There the host's files can be hard links and not mounts: a
// write still reaches the host at once, but the command can also rename,
// replace and remove them. The host's names follow when it ends.
type shelf struct {
	Home string
	Dir  string // stands for the root
}

func (s shelf) holds(path string) bool {
	return s.Home != "" && (path == s.Home || below(path, s.Home))
}

func (s shelf) place(path string) string { return s.Dir + path }

// shelve links what it can of the rebuilt folders in home. With no shelf, as on a full disk, all is bound as elsewhere.
func (p *plan) shelve(home string) {
	s := shelf{Home: home}
	// Anywhere else, a jail that has another state folder would find its own secrets on this shelf.
	if p.locker == nil || home == "/" || !p.rebuilt[home] || !sameFolder(p.state, StateIn(home)) ||
		statusOf(p.locker.dir).device != statusOf(home).device || p.subfolders(s) > maxSubfolders {
		return
	}
	s.Dir = filepath.Join(p.locker.dir, shelfDir)
	k := p.keeper()
	k.Shelf, k.Folders, k.HomeWas = s, slices.Clone(p.Folders), statusOf(home)
	var err error
	for i, f := range k.Folders {
		if err == nil && s.holds(f.Path) {
			k.Folders[i].Entries = slices.Clone(f.Entries)
			err = p.stock(s, k.Folders[i])
		}
	}
	if err != nil || s.setCanary() != nil || p.locker.writeKeeper(k) != nil {
		removeAll(s.Dir) // the command needs the room
		return
	}
	p.Shelf, p.Folders = s, k.Folders
}

func sameFolder(a, b string) bool {
	first, _ := os.Stat(a) // SameFile is false for nil
	second, _ := os.Stat(b)
	return os.SameFile(first, second)
}

func (p *plan) subfolders(s shelf) (count int) {
	for _, f := range p.Folders {
		for _, e := range f.Entries {
			if e.Type == fs.ModeDir && s.holds(f.Path) {
				count++
			}
		}
	}
	return count
}

// stock gives each of a folder's entries a link on the shelf, or else a stub.
func (p *plan) stock(s shelf, f folder) error {
	if err := os.MkdirAll(s.place(f.Path), 0o700); err != nil || len(f.Entries) == 0 {
		return err
	}
	from, fromErr := os.OpenFile(f.Path, unix.O_PATH, 0)
	defer from.Close() //nolint:staticcheck // nil can be closed
	to, toErr := os.OpenFile(s.place(f.Path), unix.O_PATH, 0)
	defer to.Close() //nolint:staticcheck // as above
	if err := errors.Join(fromErr, toErr); err != nil {
		return err
	}
	for i, e := range f.Entries {
		path := filepath.Join(f.Path, e.Name)
		if f.Mode&0o200 != 0 && e.Type&^fs.ModeSymlink == 0 && !p.onTrail[path] && unix.Linkat(int(from.Fd()), e.Name, int(to.Fd()), e.Name, 0) == nil {
			f.Entries[i].Linked, f.Entries[i].Was = true, statusAt(int(to.Fd()), e.Name)
		} else if err := e.stub(s.place(path)); err != nil {
			return err
		}
	}
	return nil
}

// setCanary leaves a file that anything which clears old files out of the state folder
// takes too. The links that went with it are then not mistaken for the command's removals.
func (s shelf) setCanary() error {
	path := filepath.Join(s.Dir, "..", canaryName)
	return errors.Join(os.WriteFile(path, nil, 0o600), unix.UtimesNano(path, make([]unix.Timespec, 2)))
}

// A status is zero for a missing file. Its times are in nanoseconds.
type status struct {
	Inode, Size   uint64
	Born, Written int64 // Born is 0 if the file system does not say

	device  uint64 // may differ after a reboot
	changed int64
}

func statusOf(path string) status { return statusAt(unix.AT_FDCWD, path) }

func statusAt(dir int, name string) status {
	var stat unix.Statx_t
	if unix.Statx(dir, name, unix.AT_SYMLINK_NOFOLLOW, unix.STATX_BASIC_STATS|unix.STATX_BTIME, &stat) != nil {
		return status{}
	}
	return status{stat.Ino, stat.Size, nanos(stat.Btime), nanos(stat.Mtime), unix.Mkdev(stat.Dev_major, stat.Dev_minor), nanos(stat.Ctime)}
}

func nanos(t unix.StatxTimestamp) int64 { return t.Sec*1e9 + int64(t.Nsec) }

func (s status) is(other status) bool {
	return s.Inode != 0 && s.Inode == other.Inode && s.Born == other.Born
}

func (s status) writtenSince(was status) bool { return s.Written != was.Written || s.Size != was.Size }

// writtenLate reports whether the last write came after one side had given up its name for the
// file. That side was last active at a time that may be much later. But giving up a name changes
// the file's status, so a write is also late if no such change has followed it.
func (s status) writtenLate(active int64) bool {
	return s.Written > active || s.Written == s.changed && s.Written != active
}

// expendable reports whether the host has the file that was linked, with nothing
// in it that the command had not seen when it replaced or removed the name.
func (s shelf) expendable(path string, was status, active int64) bool {
	theirs := statusOf(path)
	if !theirs.is(was) || !theirs.writtenSince(was) {
		return theirs.is(was)
	}
	// A jail that came or went after the write has changed the file's status as well.
	lockers := statusOf(filepath.Join(s.Dir, "..", ".."))
	return !theirs.writtenLate(active) && lockers.Written <= theirs.Written
}

// settle takes what is now under a linked name to the host. It is false if that is left to be kept as a new file.
func (s shelf) settle(c copier, path string, e entry) bool {
	ours := statusOf(s.place(path))
	if !ours.is(e.Was) {
		if !s.expendable(path, e.Was, ours.changed) {
			return false
		}
		err := c.move(e.Name, e.Name, 0)
		if errors.Is(err, unix.ENOTDIR) { // a folder has taken the file's name
			_ = c.to.Remove(e.Name)
		}
		return err == nil
	}
	// A write after the host replaced or removed the file has reached only the shelf.
	theirs := statusOf(path)
	active := cmp.Or(theirs.Born, theirs.Written, statusOf(filepath.Dir(path)).changed)
	return theirs.is(ours) || !ours.writtenLate(active)
}

// removed lists the linked files that the command removed, and the host has no work in.
func (s shelf) removed(f folder, left []fs.DirEntry) (paths []string) {
	present := make(map[string]bool, len(left))
	for _, e := range left {
		present[e.Name()] = true
	}
	active := statusOf(s.place(f.Path)).changed
	for _, e := range f.Entries {
		if !e.Linked || present[e.Name] {
			continue
		}
		if path := filepath.Join(f.Path, e.Name); s.expendable(path, e.Was, active) {
			paths = append(paths, path)
		}
	}
	return paths
}

// shelvedLinks counts the names that the shelves of all lockers in state have for the file at path.
func shelvedLinks(state, path string) (count uint64) {
	all := filepath.Join(state, lockersDir)
	lockers, _ := os.ReadDir(all) // there may be none
	file := statusOf(path)
	for _, l := range lockers {
		if link := statusOf(filepath.Join(all, l.Name(), shelfDir, path)); link.is(file) && link.device == file.device {
			count++
		}
	}
	return count
}
