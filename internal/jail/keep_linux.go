package jail

import (
	"bytes"
	"encoding/gob"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
)

const (
	keeperName    = "shelf.gob" // JSON would garble a name that is not UTF-8
	keeperVersion = 1
	unkeptDir     = "unkept"
)

// A keeper takes to the host what the command did to the names directly in rebuilt folders.
// It undoes none of the host's own work. While a shelf may hold work, its keeper is stored beside it.
type keeper struct {
	V                 int
	Folders           []folder
	Rebuilt, Withheld map[string]bool
	Shelf             shelf
	HomeWas           status
}

func (p *plan) keeper() keeper {
	return keeper{V: keeperVersion, Folders: p.Folders, Rebuilt: p.rebuilt, Withheld: p.withheld, Shelf: p.Shelf}
}

func (l *locker) writeKeeper(k keeper) error {
	var text bytes.Buffer
	if err := gob.NewEncoder(&text).Encode(k); err != nil {
		return err
	}
	draft := filepath.Join(l.dir, keeperName+".new")
	if err := os.WriteFile(draft, text.Bytes(), 0o600); err != nil {
		return err
	}
	return os.Rename(draft, filepath.Join(l.dir, keeperName))
}

// keep is for when no process of the jail is left.
func (p *plan) keep(skeleton *os.File) (files Files) {
	k := p.keeper()
	for _, f := range p.Folders {
		if !p.Shelf.holds(f.Path) && (f.Path != "/run" && !below(f.Path, "/run") || f.Path == p.dir) {
			k.keepFolder(fmt.Sprintf("/proc/self/fd/%d", skeleton.Fd()), f, &files)
		}
	}
	if p.Shelf.Home == "" {
		return files
	}
	defer p.locker.takeTurn().Close() // or two jails that end together could both replace a file
	removed := k.keepShelf(p.locker, &files)
	// With something lost, a file that was moved could be gone from both places.
	if files.Lost == nil && p.locker.has(canaryName) {
		for _, path := range removed {
			_ = os.Remove(path)
		}
	}
	return files
}

// Recover takes to the host what the commands of a killed Postern left in the home folder. It
// removes nothing there, since anything may have thinned their shelves in the meantime.
func Recover(state string) (files Files, found bool) {
	_ = eachLocker(state, func(l *locker) error {
		if l.held == nil || !l.has(keeperName) || !owned(l.dir) {
			return nil
		}
		defer l.empty()
		found = true
		var k keeper
		text, _ := os.ReadFile(filepath.Join(l.dir, keeperName)) // decoding fails as well
		// Seen from a container, or restored from a backup, the home folder is not the one that was linked.
		if gob.NewDecoder(bytes.NewReader(text)).Decode(&k) != nil || k.V != keeperVersion || !statusOf(k.Shelf.Home).is(k.HomeWas) {
			l.abandonShelf(&files)
			return nil
		}
		k.Shelf.Dir = filepath.Join(l.dir, shelfDir)
		k.keepShelf(l, &files)
		return nil
	})
	return files, found
}

// keepShelf returns the files that the command removed.
func (k keeper) keepShelf(l *locker, files *Files) (removed []string) {
	before := len(files.Lost)
	folders := slices.DeleteFunc(slices.Clone(k.Folders), func(f folder) bool { return !k.Shelf.holds(f.Path) })
	for _, f := range folders {
		removed = append(removed, k.keepFolder(k.Shelf.Dir, f, files)...)
	}
	if len(files.Lost) == before {
		l.dropKeeper()
		return removed
	}
	lost := map[string]bool{}
	for _, path := range files.Lost[before:] {
		lost[path] = true
	}
	for _, f := range folders {
		left, _ := os.ReadDir(k.Shelf.place(f.Path)) // what cannot be listed stays
		for _, e := range left {
			if path := filepath.Join(f.Path, e.Name()); !lost[f.Path] && !lost[path] && !k.Rebuilt[path] {
				removeAll(k.Shelf.place(path))
			}
		}
	}
	l.abandonShelf(files)
	return nil
}

func (l *locker) dropKeeper() {
	if l != nil {
		_ = os.Remove(filepath.Join(l.dir, keeperName))
	}
}

// abandonShelf leaves the shelf to the user, under a name that Postern never removes.
func (l *locker) abandonShelf(files *Files) {
	dir, unkept := filepath.Join(l.dir, shelfDir), filepath.Join(l.dir, unkeptDir)
	if os.Rename(dir, unkept) != nil && l.has(shelfDir) {
		files.Unkept = append(files.Unkept, dir) // with its keeper, for the next try
		return
	}
	l.dropKeeper()
	if l.has(unkeptDir) {
		files.Unkept = append(files.Unkept, unkept)
	}
}

// openFolder returns a rebuilt folder, with nothing mounted in it, and its entries.
func openFolder(top, path string) (*os.Root, []fs.DirEntry, error) {
	root, err := os.OpenRoot(top)
	if err != nil {
		return nil, nil, err
	}
	defer root.Close()
	folder, err := root.OpenRoot("." + path)
	if err != nil {
		return nil, nil, err
	}
	entries, err := fs.ReadDir(folder.FS(), ".")
	if err != nil {
		_ = folder.Close()
		return nil, nil, err
	}
	return folder, entries, nil
}

// keepFolder returns the files that the command removed. Top is the root of the skeleton or the shelf.
func (k keeper) keepFolder(top string, f folder, files *Files) (removed []string) {
	from, found, err := openFolder(top, f.Path)
	if err != nil {
		files.Lost = append(files.Lost, f.Path)
		return nil
	}
	defer from.Close()
	removed = k.Shelf.removed(f, found)
	shown := make(map[string]entry, len(f.Entries))
	for _, e := range f.Entries {
		shown[e.Name] = e
	}
	c := copier{from: from, files: files}
	for _, e := range found {
		path := filepath.Join(f.Path, e.Name())
		old, wasShown := shown[e.Name()]
		if wasShown && k.untouched(from, path, old) || k.Rebuilt[path] || k.Withheld[path] {
			continue
		}
		if c.to == nil && os.MkdirAll(f.Path, 0o700) == nil {
			c.to, _ = os.OpenRoot(f.Path)
		}
		kept := c.to != nil && (old.Linked && k.Shelf.settle(c, path, old) || c.entry(e.Name()) == nil)
		if !kept {
			files.Lost = append(files.Lost, path)
		}
	}
	if c.to != nil {
		_ = c.to.Close()
	}
	return removed
}

// untouched is false for a link that was written or replaced, and a symlink that was replaced, as `sed -i` does.
func (k keeper) untouched(folder *os.Root, path string, e entry) bool {
	switch {
	case e.Linked:
		ours := statusOf(k.Shelf.place(path))
		return ours.is(e.Was) && !ours.writtenSince(e.Was)
	case e.Type == fs.ModeSymlink:
		target, _ := folder.Readlink(e.Name)
		return target == e.Target
	}
	return true
}
