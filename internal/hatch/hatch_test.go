package hatch

import (
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/postern-proxy/postern/internal/approval"
	"github.com/postern-proxy/postern/rules"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// holding opens a socket that says these calls wait.
func holding(t *testing.T, dir string, kind Kind, digests ...approval.Digest) *Server {
	t.Helper()
	server, err := Listen(dir, kind, JSON(func(*http.Request) (calls []approval.Summary, _ error) {
		for _, digest := range digests {
			calls = append(calls, approval.Summary{Digest: digest, Class: rules.Unknown})
		}
		return calls, nil
	}))
	check(t, err)
	t.Cleanup(server.Close)
	return server
}

func waiting(t *testing.T, dir string) (w Waiting, warnings string) {
	t.Helper()
	w, err := Approvals{StateDir: dir, Warn: func(err error) { warnings += err.Error() }}.Waiting(t.Context())
	check(t, err)
	return w, warnings
}

// silent opens a socket that accepts nothing, like that of a stopped process.
func silent(t *testing.T, dir, name string) net.Listener {
	t.Helper()
	listener, err := listen(filepath.Join(dir, folderName, name))
	check(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	return listener
}

func TestALongStateFolderWorksAndIsLeftEmpty(t *testing.T) {
	dir := filepath.Join(t.TempDir(), strings.Repeat("long", 60))
	server := holding(t, dir, Run, "a")
	if w, warnings := waiting(t, dir); len(w.Calls) != 1 {
		t.Errorf("got %v, %s", w, warnings)
	}
	server.Close()
	if left, err := os.ReadDir(filepath.Join(dir, folderName)); err != nil || len(left) > 0 {
		t.Errorf("left behind: %v, %v", left, err)
	}
}

func TestReplicasCallsAreListedOnce(t *testing.T) {
	dir := t.TempDir()
	holding(t, dir, Serve, "a", "b")
	holding(t, dir, Serve, "b", "a")
	holding(t, dir, Run, "c")
	holding(t, dir, Stdio)
	if w, _ := waiting(t, dir); len(w.Calls) != 3 || len(w.Answered) != 4 || len(w.Pages()) != 2 {
		t.Errorf("got %+v", w)
	}
}

func TestWithNoCallThePageIsServesIfThereIsOne(t *testing.T) {
	dir := t.TempDir()
	for _, step := range []struct{ opens, want Kind }{{Run, Run}, {Serve, Serve}, {Stdio, Serve}} {
		holding(t, dir, step.opens)
		if w, _ := waiting(t, dir); len(w.Pages()) != 1 || w.Pages()[0].Kind != step.want {
			t.Errorf("after %s: got %v", step.opens, w.Pages())
		}
	}
}

func TestAStaleSocketIsRemovedAndAStoppedProcessIsPassedOver(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	holding(t, dir, Serve, "a")
	silent(t, dir, "run-1-STOPPED.sock")
	check(t, silent(t, dir, "run-2-KILLED.sock").Close())
	w, warnings := waiting(t, dir)
	if len(w.Calls) != 1 || !strings.Contains(warnings, "(pid 1): no answer") || strings.Contains(warnings, "pid 2") {
		t.Errorf("got %v, %s", w, warnings)
	}
	if left, _ := Find(dir); len(left) != 2 || left[0].PID != 1 {
		t.Errorf("left: %v", left)
	}
}

func TestTheFolderIsMadePrivateAndIsNeverASymlink(t *testing.T) {
	dir, other := t.TempDir(), t.TempDir()
	folder := filepath.Join(dir, folderName)
	check(t, os.Mkdir(folder, 0o755))
	for path, want := range map[string]os.FileMode{holding(t, dir, Serve).path: 0o600, folder: 0o700} {
		if info, err := os.Stat(path); err != nil || info.Mode().Perm() != want {
			t.Errorf("%s: got %v, %v", path, info, err)
		}
	}
	check(t, os.Symlink(folder, filepath.Join(other, folderName)))
	if _, err := Listen(other, Serve, nil); err == nil {
		t.Error("it listened through a symlink")
	}
}
