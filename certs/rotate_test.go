package certs

import (
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

func wantRoles(t *testing.T, dir string, want ...Role) {
	t.Helper()
	inFile := len(must(decodeCerts(must(os.ReadFile(filepath.Join(dir, "ca.pem"))))))
	var got []Role
	for _, root := range must(Status(dir)).Roots {
		got = append(got, root.Role)
	}
	if fmt.Sprint(got) != fmt.Sprint(want) || inFile != len(want) {
		t.Errorf("roles %v with %d in ca.pem, want %v", got, inFile, want)
	}
}

func rootOf(t *testing.T, a *Authority) string {
	t.Helper()
	return chainOf(verified(t, a, host, 0))[1].Issuer.CommonName
}

func contents(dir string) map[string]string {
	files := map[string]string{}
	must(0, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			files[strings.TrimPrefix(path, dir+"/")] = string(must(os.ReadFile(path)))
		}
		return err
	}))
	return files
}

func folderOf(t *testing.T, files map[string]string) string {
	t.Helper()
	dir := t.TempDir()
	for name, content := range files {
		must(0, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o700))
		write(t, filepath.Join(dir, name), []byte(content))
	}
	return dir
}

func firstLayout() map[string]string {
	cert, key := must(newRoot()).pems()
	return map[string]string{"ca.pem": string(cert), "ca/v1/root.pem": string(cert), "ca/v1/root.key": string(key)}
}

func TestFolderThatWasNeverRotatedOpensUnchanged(t *testing.T) {
	files := firstLayout()
	dir := folderOf(t, files)
	verified(t, open(t, Options{Dir: dir}), host, 0)
	wantRoles(t, dir, Signing)
	if !maps.Equal(contents(dir), files) {
		t.Error("the folder changed")
	}
}

func TestRunningAuthorityFollowsARotationToItsEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		files := firstLayout()
		dir := folderOf(t, files)
		a := open(t, Options{Dir: dir})
		roots := must(Rotate(dir, time.Hour)).Roots
		time.Sleep(time.Hour - 2*time.Second)
		wantRoles(t, dir, Signing, Next)
		if rootOf(t, a) != roots[0].Name {
			t.Error("the new root signs during the overlap")
		}
		time.Sleep(3 * time.Second)
		if rootOf(t, a) != roots[1].Name {
			t.Error("the old root signs after the overlap")
		}
		wantRoles(t, dir, Retiring, Signing)
		time.Sleep(3 * time.Minute) // with no handshake to prompt it
		oldKey := strings.Split(files["ca/v1/root.key"], "\n")[1]
		if left := contents(dir); len(left) != 2 || strings.Contains(fmt.Sprint(left), oldKey) {
			t.Error("the old key is still there")
		}
		wantRoles(t, dir, Signing)
		must(Rotate(dir, 0))
		wantRoles(t, dir, Retiring, Signing)
	})
}

func TestSimultaneousRotationsAddOneRootAndNeverPutOffTheSwitch(t *testing.T) {
	dir := folderOf(t, firstLayout())
	var wg sync.WaitGroup
	added := make([]string, 6)
	for i := range added {
		wg.Go(func() { added[i] = must(Rotate(dir, time.Duration(i+1)*day)).Roots[1].SHA256 })
		wg.Go(func() { verified(t, open(t, Options{Dir: dir}), host, 0) })
	}
	wg.Wait()
	wantRoles(t, dir, Signing, Next)
	if wait := time.Until(must(Status(dir)).SwitchAt); len(slices.Compact(added)) != 1 || wait > day {
		t.Errorf("added %v, to switch in %v", added, wait)
	}
}

func TestStartFinishesARotationThatCrashed(t *testing.T) {
	before := firstLayout()
	dir := folderOf(t, before)
	must(Rotate(dir, day))
	after := contents(dir)
	with := func(files map[string]string, name, content string) map[string]string {
		files = maps.Clone(files)
		files[name] = content
		return files
	}
	saved := with(before, "ca/roots.json", after["ca/roots.json"])
	for step, c := range map[string]struct{ left, want map[string]string }{
		"writing the ring": {with(before, "ca/roots.json.new", "{"), before},
		"before ca.pem":    {saved, after},
		"after ca.pem":     {with(saved, "ca.pem", after["ca.pem"]), after},
		"removing v1":      {with(after, "ca/v1/root.key", before["ca/v1/root.key"]), after},
	} {
		dir := folderOf(t, c.left)
		verified(t, open(t, Options{Dir: dir}), host, 0)
		if !maps.Equal(contents(dir), c.want) {
			t.Errorf("a crash %s was not repaired", step)
		}
	}
	for text, want := range map[string]string{"{": "damaged", `{"version":1}`: "damaged", `{"version":2}`: "newer Postern"} {
		wantOpenError(t, Options{Dir: folderOf(t, with(before, "ca/roots.json", text))}, want)
	}
}
