package jail

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// A view is the jail's file system: a skeleton of folders in memory, into which
// the host's entries are bound one by one. Every folder from the root down to a
// hidden name is in the skeleton, so nothing that the host creates or renames
// there later shows in the jail. A mount over the name itself would fall off
// at the first rotation.
type view struct {
	Folders []folder          // parents first
	Files   map[string]string // written into the skeleton
	Pins    []pin             // parents first
	Sockets []string          // the host's, to be covered
	Shelf   shelf             // zero if there is none
}

// A folder is part of the skeleton.
type folder struct {
	Path    string
	Mode    fs.FileMode
	Entries []entry // bound from the host
}

type entry struct {
	Name   string
	Type   fs.FileMode
	Target string // of a symlink, which is copied and not bound
	Linked bool   // it is on the shelf already
	Was    status // when it was linked
}

// A pin makes a name a mount point, which cannot be renamed or removed.
type pin struct {
	Path     string
	ReadOnly bool
}

// A plan is a view, and what the host's side must remember about it.
type plan struct {
	view
	dir, state   string
	rebuilt      map[string]bool
	withheld     map[string]bool // never bound in, never copied out
	placeholders []*os.File
	onTrail      map[string]bool // the names that lead to a hidden or pinned file
	seals        []seal          // of the frozen files whose pins the host can knock off
	locker       *locker         // nil if there is no place for one
}

func newPlan(spec Spec) (*plan, error) {
	dir, err := filepath.EvalSymlinks(spec.Dir)
	if err != nil {
		return nil, err
	}
	p := &plan{dir: dir, state: spec.State, rebuilt: map[string]bool{"/": true, "/run": true}, withheld: map[string]bool{"/proc": true, "/dev": true}}
	p.onTrail = map[string]bool{}
	p.Files, p.Sockets = resolverFiles(), hostSockets()
	if p.inWithheld(dir) {
		return nil, fmt.Errorf("the jail has its own /dev and /proc, so the working folder cannot be %q", dir)
	}
	for path := range p.Files {
		p.rebuild(filepath.Dir(path))
	}
	for _, path := range spec.Hidden {
		err = errors.Join(err, p.hide(path))
	}
	for _, path := range spec.Frozen {
		err = errors.Join(err, p.freeze(path))
	}
	for _, path := range spec.ReadOnly {
		way, loop := follow(path)
		err = errors.Join(err, loop)
		p.pin(way)
	}
	if p.locker = newLocker(spec.State); err == nil && p.locker != nil && p.seals != nil {
		err = p.locker.writeSeals(p.seals)
	}
	if err != nil {
		p.release()
		return nil, err
	}
	p.layOut()
	if home, err := filepath.EvalSymlinks(spec.Home); err == nil {
		p.shelve(home)
	}
	return p, nil
}

// layOut completes the view, once every path has had its say.
func (p *plan) layOut() {
	for path := range p.Files {
		p.withheld[path] = true
	}
	p.Pins = slices.DeleteFunc(p.Pins, func(pin pin) bool {
		return p.rebuilt[pin.Path] && !pin.ReadOnly || p.inWithheld(filepath.Dir(pin.Path))
	})
	for _, path := range slices.Sorted(maps.Keys(p.rebuilt)) {
		if !p.inWithheld(path) {
			p.Folders = append(p.Folders, p.list(path))
		}
	}
}

func (p *plan) rebuild(dir string) {
	for ; !p.rebuilt[dir]; dir = filepath.Dir(dir) {
		p.rebuilt[dir] = true
	}
}

func (p *plan) inWithheld(path string) bool {
	return path != "/" && (p.withheld[path] || p.inWithheld(filepath.Dir(path)))
}

func (p *plan) hide(path string) error {
	way, err := follow(path)
	if err != nil {
		return err
	}
	if way.end == p.dir || below(p.dir, way.end) {
		return fmt.Errorf("the working folder is inside %q, which the command must not see", path)
	}
	for _, step := range way.steps {
		p.rebuild(filepath.Dir(step))
		p.onTrail[step] = true
	}
	p.withheld[way.end] = true
	return nil
}

// freeze rebuilds the folders on the way to a file, except in the working
// folder, where files must come and go as usual and pins have to do.
func (p *plan) freeze(path string) error {
	way, err := follow(path)
	if err != nil {
		return err
	}
	for _, step := range way.steps {
		if !below(step, p.dir) {
			p.rebuild(filepath.Dir(step))
		}
	}
	p.pin(way)
	if slices.ContainsFunc(way.steps, func(step string) bool { return !p.rebuilt[filepath.Dir(step)] }) {
		defer func() { p.seals = append(p.seals, newSeal(path, p.dir, p.state)) }() // once it has its placeholder
	}
	if !p.rebuilt[filepath.Dir(way.end)] {
		placeholder, err := holdPlace(way.end)
		if placeholder != nil {
			p.placeholders = append(p.placeholders, placeholder)
		}
		return err
	}
	if _, err := os.Lstat(way.end); err != nil && !p.inWithheld(way.end) {
		p.Files[way.end] = ""
	}
	return nil
}

func (p *plan) pin(way trail) {
	for _, step := range way.steps {
		p.Pins = append(p.Pins, pin{Path: step, ReadOnly: step == way.end})
		p.onTrail[step] = true
	}
}

// list says what a rebuilt folder shows of the host's.
func (p *plan) list(path string) folder {
	f := folder{Path: path, Mode: 0o755}
	if info, err := os.Stat(path); err == nil {
		f.Mode = info.Mode()&(fs.ModePerm|fs.ModeSticky) | 0o700
		if unix.Access(path, unix.W_OK) != nil {
			f.Mode &^= 0o222
		}
	}
	found, err := os.ReadDir(path)
	if err != nil && below(p.dir, path) { // such as a /home of mode 0711
		name, _, _ := strings.Cut(strings.TrimPrefix(p.dir[len(path):], "/"), "/")
		if info, err := os.Lstat(filepath.Join(path, name)); err == nil {
			found = append(found, fs.FileInfoToDirEntry(info))
		}
	}
	for _, e := range found {
		if p.shows(filepath.Join(path, e.Name()), e.Type()) {
			shown := entry{Name: e.Name(), Type: e.Type()}
			if shown.Type == fs.ModeSymlink {
				shown.Target, _ = os.Readlink(filepath.Join(path, e.Name())) // it may have gone
			}
			f.Entries = append(f.Entries, shown)
		}
	}
	return f
}

func (p *plan) shows(path string, kind fs.FileMode) bool {
	if p.rebuilt[path] || p.withheld[path] || kind == fs.ModeSocket {
		return false
	}
	if filepath.Dir(path) == "/run" && kind.IsDir() { // where services keep their sockets
		return path == p.dir || below(p.dir, path) || slices.ContainsFunc(p.Pins, func(pin pin) bool { return pin.Path == path })
	}
	return true
}

var socketPath = regexp.MustCompile(`(?m)^\S+(?: +\w+){6} (/.*)$`)

// hostSockets lists the paths at which this network namespace has unix sockets.
func hostSockets() []string {
	table, _ := os.ReadFile("/proc/net/unix") // without /proc, the jail fails later
	paths := map[string]bool{}
	for _, match := range socketPath.FindAllSubmatch(table, -1) {
		paths[string(match[1])] = true
	}
	return slices.Collect(maps.Keys(paths))
}

var hostsSource = regexp.MustCompile(`(?m)^\s*hosts\s*:.*$`)

// resolverFiles send every lookup but the machine's own name to the jail's DNS.
func resolverFiles() map[string]string {
	sources, _ := os.ReadFile("/etc/nsswitch.conf") // not every system has one
	name, _ := os.Hostname()
	return map[string]string{
		"/etc/resolv.conf":   "nameserver " + gateway.String() + "\n",
		"/etc/nsswitch.conf": hostsSource.ReplaceAllString(string(sources), "") + "\nhosts: files dns\n",
		"/etc/hosts":         "127.0.0.1 localhost " + name + "\n::1 localhost ip6-localhost\n",
	}
}
