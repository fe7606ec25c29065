package trust

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
)

// layout is where a family of systems keeps its trust store, from its root folder.
type layout struct {
	name    string
	markers []string // any of these gives the layout away
	anchors string   // what the updater reads
	bundle  string   // what it writes, and clients read
	updater string
}

const (
	debianAnchors = "usr/local/share/ca-certificates"
	debianBundle  = "etc/ssl/certs/ca-certificates.crt"
	redHatAnchors = "etc/pki/ca-trust/source/anchors"

	anchorPattern = "postern-????????????????.crt"
)

var layouts = []layout{
	{"Red Hat", []string{redHatAnchors}, redHatAnchors, "etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem", "usr/bin/update-ca-trust"},
	{"Alpine", []string{"etc/alpine-release"}, debianAnchors, debianBundle, "usr/sbin/update-ca-certificates"},
	{"Debian", []string{"etc/debian_version", debianAnchors}, debianAnchors, debianBundle, "usr/sbin/update-ca-certificates"},
}

// Installed says what Install did.
type Installed struct {
	Layout  string   `json:"layout"`
	Anchors []string `json:"anchors"`
	Bundle  string   `json:"bundle"`
	Changed bool     `json:"changed"`
	Updater string   `json:"updater,omitempty"` // the system's own program, if it ran
}

// Install makes the system store under rootDir trust the roots of caPEM, and
// drops those of an earlier Install that caPEM no longer has. It edits the
// bundle itself, since small images have no updater. It runs the updater only
// where rootDir is "/": an image's programs and links are not trusted.
func Install(caPEM []byte, rootDir string) (Installed, error) {
	ours, err := parseCA(caPEM)
	if err != nil {
		return Installed{}, fmt.Errorf("the CA: %w", err)
	}
	if rootDir, err = filepath.Abs(rootDir); err != nil {
		return Installed{}, err
	}
	root, err := os.OpenRoot(rootDir)
	if err != nil {
		return Installed{}, err
	}
	defer root.Close()
	store, err := findLayout(root)
	if err != nil {
		return Installed{}, err
	}
	anchors := store.anchorFiles(ours)
	done := Installed{Layout: store.name, Bundle: filepath.Join(rootDir, store.bundle)}
	for _, name := range slices.Sorted(maps.Keys(anchors)) {
		done.Anchors = append(done.Anchors, filepath.Join(rootDir, name))
	}
	if done.Changed, err = store.write(root, anchors); err == nil && rootDir == "/" {
		done.Updater, err = store.update()
	}
	return done, err
}

func findLayout(root *os.Root) (layout, error) {
	for _, l := range layouts {
		for _, marker := range l.markers {
			if _, err := root.Lstat(marker); err == nil {
				return l, nil
			}
		}
	}
	return layout{}, fmt.Errorf("%s has no Debian, Alpine or Red Hat trust store: use `postern trust export` and `postern trust env`", root.Name())
}

// anchorFiles gives each root its own file: updaters skip a file that has several.
func (l layout) anchorFiles(ours roots) map[string][]byte {
	files := map[string][]byte{}
	for _, der := range ours {
		sum := sha256.Sum256(der)
		files[path.Join(l.anchors, fmt.Sprintf("postern-%x.crt", sum[:8]))] = roots{der}.pem()
	}
	return files
}

// write removes retired anchors last, so that a run that was cut short is finished by the next.
func (l layout) write(root *os.Root, anchors map[string][]byte) (changed bool, err error) {
	retired, err := l.retiredAnchors(root, anchors)
	if err != nil {
		return false, err
	}
	bundle, err := l.editedBundle(root, anchors, retired)
	if err != nil {
		return false, err
	}
	for _, files := range []map[string][]byte{anchors, {l.bundle: bundle}} {
		for name, content := range files {
			if have, err := readBounded(root.Open(name)); err == nil && bytes.Equal(have, content) {
				continue
			}
			if err := root.MkdirAll(path.Dir(name), 0o755); err != nil {
				return false, err
			}
			if err := replaceFile(root, name, content); err != nil {
				return false, err
			}
			changed = true
		}
	}
	for name := range retired {
		if err := root.Remove(name); err != nil {
			return false, err
		}
	}
	return changed || len(retired) > 0, nil
}

func (l layout) retiredAnchors(root *os.Root, current map[string][]byte) (map[string][]byte, error) {
	names, err := fs.Glob(root.FS(), path.Join(l.anchors, anchorPattern))
	if err != nil {
		return nil, err
	}
	retired := map[string][]byte{}
	for _, name := range names {
		if current[name] != nil {
			continue
		}
		text, err := readBounded(root.Open(name))
		if err != nil {
			return nil, err
		}
		retired[name] = decodeBundle(text).pem()
	}
	return retired, nil
}

// editedBundle works on the text, to keep whatever else the bundle holds.
func (l layout) editedBundle(root *os.Root, anchors, retired map[string][]byte) ([]byte, error) {
	if target, err := root.Readlink(l.bundle); err == nil {
		return nil, fmt.Errorf("%s is a link to %q, so something else manages this store", l.bundle, target)
	}
	bundle, err := readBounded(root.Open(l.bundle))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	if len(bundle) > 0 && !bytes.HasSuffix(bundle, []byte("\n")) {
		bundle = append(bundle, '\n')
	}
	for _, text := range retired {
		bundle = bytes.ReplaceAll(bundle, text, nil)
	}
	for _, name := range slices.Sorted(maps.Keys(anchors)) {
		if !bytes.Contains(bundle, anchors[name]) {
			bundle = append(bundle, anchors[name]...)
		}
	}
	return bundle, nil
}

// update refreshes what derives from the anchors, such as hashed links and Java's store.
func (l layout) update() (ran string, err error) {
	program := "/" + l.updater
	output, err := exec.Command(program).CombinedOutput()
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return "", nil
	case err != nil:
		return "", fmt.Errorf("%s: %w\n%s", program, err, output)
	}
	return program, nil
}
