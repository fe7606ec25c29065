package trust

import (
	"bytes"
	"encoding/pem"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"software.sslmate.com/src/go-pkcs12"

	"github.com/postern-proxy/postern/internal/testenv"
	"github.com/postern-proxy/postern/test/rig"
)

func newRoot(t testenv.T) []byte { return roots{testenv.NewCA(t).Root().Leaf.Raw}.pem() }

func read(t *testing.T, path ...string) []byte {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(path...))
	rig.Check(t, err)
	return text
}

// image makes a root folder. A name that ends in a slash is a folder.
func image(t *testing.T, files map[string]string) string {
	dir := t.TempDir()
	for name, content := range files {
		rig.Check(t, os.MkdirAll(filepath.Dir(dir+"/"+name), 0o755))
		if !strings.HasSuffix(name, "/") {
			rig.Check(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o444))
		}
	}
	return dir
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want an error with %q", err, text)
	}
}

func TestOnlyCACertificatesAreExported(t *testing.T) {
	root := newRoot(t)
	key := pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: []byte("k")})
	for want, text := range map[string][]byte{
		"no PEM certificate":  []byte("<html>"),
		`"PRIVATE KEY" block`: slices.Concat(root, key),
		"is not a CA":         roots(testenv.NewCA(t).Leaf("example.com").Certificate).pem(),
		"cut short":           slices.Concat(root, root[:100]),
		"certificate 2: ":     slices.Concat(root, roots{[]byte("junk")}.pem()),
	} {
		wantError(t, Export(text, t.TempDir()), want)
	}
	dir := t.TempDir()
	saved := "\ufeff" + strings.ReplaceAll(string(root)+"# again\n"+string(root), "\n", "\r\n")
	rig.Check(t, Export([]byte(saved), dir))
	rig.Equal(t, caFile, string(read(t, dir, caFile)), string(root))
}

func TestExportKeepsEveryRootOfARotationAndTheSystems(t *testing.T) {
	both, dir := slices.Concat(newRoot(t), newRoot(t)), t.TempDir()
	rig.Check(t, ExportAs(both, dir, "/etc/postern"))
	system, err := systemRoots()
	rig.Check(t, err)
	bundle := read(t, dir, bundleFile)
	rig.Equal(t, "the bundle", string(bundle), string(both)+string(system.without(nil).pem()))
	rig.Equal(t, wgetFile, string(read(t, dir, wgetFile)), "ca_certificate = /etc/postern/bundle.pem\n")
	stored, err := pkcs12.DecodeTrustStore(read(t, dir, javaFile), "")
	rig.Check(t, err)
	rig.Equal(t, "roots in Java's store", len(stored), len(decodeBundle(bundle)))
}

func TestAFolderThatClientsWouldMisreadIsRefused(t *testing.T) {
	root := newRoot(t)
	for _, name := range []string{"a\nb", "a'b", `a"b`, "$a", `a\b`} {
		wantError(t, Export(root, filepath.Join(t.TempDir(), name)), "would misread")
	}
	rig.Check(t, Export(root, filepath.Join(t.TempDir(), "a b")))
}

func TestInstallFollowsARotationOnEachLayout(t *testing.T) {
	old, next := newRoot(t), newRoot(t)
	theirs := "# Another CA\n" + string(newRoot(t))
	for name, test := range map[string]struct {
		layout, kept string
		files        map[string]string
	}{
		"Debian":               {"Debian", theirs, map[string]string{"etc/debian_version": "", debianBundle: theirs}},
		"Debian with no roots": {"Debian", "", map[string]string{"etc/debian_version": ""}},
		"Alpine":               {"Alpine", theirs, map[string]string{"etc/alpine-release": "", debianBundle: strings.TrimSpace(theirs)}},
		"Red Hat":              {"Red Hat", theirs, map[string]string{redHatAnchors + "/": "", layouts[0].bundle: theirs}},
	} {
		t.Run(name, func(t *testing.T) {
			dir := image(t, test.files)
			for _, ca := range [][]byte{old, slices.Concat(old, next), next} {
				for _, first := range []bool{true, false} {
					done, err := Install(ca, dir)
					rig.Check(t, err)
					rig.Equal(t, "layout", done.Layout, test.layout)
					rig.Equal(t, "changed", done.Changed, first)
					rig.Equal(t, "updater", done.Updater, "")
					rig.Equal(t, "bundle", string(read(t, done.Bundle)), test.kept+string(ca))
					anchors, err := os.ReadDir(filepath.Dir(done.Anchors[0]))
					rig.Check(t, err)
					rig.Equal(t, "anchors", len(anchors), len(decodeBundle(ca)))
					rig.Equal(t, "the anchor is a root", bytes.Contains(ca, read(t, done.Anchors[0])), true)
				}
			}
		})
	}
}

func TestInstallStaysInsideTheImage(t *testing.T) {
	root := newRoot(t)
	_, err := Install(root, t.TempDir())
	wantError(t, err, "no Debian, Alpine or Red Hat")
	for _, link := range []string{"usr", "etc/ssl", debianBundle} {
		outside, dir := t.TempDir(), image(t, map[string]string{"etc/debian_version": "", filepath.Dir(link) + "/": ""})
		rig.Check(t, os.Symlink(outside, filepath.Join(dir, link)))
		_, err := Install(root, dir)
		wantError(t, err, link)
		written, err := os.ReadDir(outside)
		rig.Check(t, err)
		rig.Equal(t, "files written through "+link, len(written), 0)
	}
}

func BenchmarkExport(b *testing.B) {
	root, dir := newRoot(b), b.TempDir()
	for b.Loop() {
		if err := Export(root, dir); err != nil {
			b.Fatal(err)
		}
	}
}
