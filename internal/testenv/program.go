// Package testenv gives tests real things to run against: programs, a Vault
// server, a CA for origins, network namespaces and the postern binary. Where
// the machine lacks one, the test skips and says why.
package testenv

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/gofrs/flock"
)

// Both are read at start, because tests change HOME and their directory.
var (
	startEnv   = os.Environ()
	moduleRoot = findModuleRoot()
)

func findModuleRoot() string {
	dir, _ := os.Getwd()
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			break
		}
	}
	return dir
}

// Program returns the path of a program in .tools/ or on PATH, or skips the test.
func Program(t T, name string) string {
	t.Helper()
	for _, candidate := range []string{
		filepath.Join(moduleRoot, ".tools", "conda", "bin", name),
		filepath.Join(moduleRoot, ".tools", "npm", "node_modules", ".bin", name),
		name,
		filepath.Join("/usr/sbin", name), // not on an ordinary user's PATH in Debian
	} {
		if path, err := exec.LookPath(candidate); err == nil {
			return path
		}
	}
	t.Skipf("%s is not installed", name)
	return ""
}

// ProgramApart returns the path of a program that has a folder of its own in .tools/, or skips the test.
func ProgramApart(t T, folder, name string) string {
	t.Helper()
	path, err := exec.LookPath(filepath.Join(moduleRoot, ".tools", folder, "bin", name))
	if err != nil {
		t.Skipf("%s is not installed: run scripts/install-tools test", folder)
	}
	return path
}

// Postern returns the path of the postern binary, built from this tree. It has
// the race detector if the tests do.
func Postern(t testing.TB) string {
	t.Helper()
	built := buildPostern()
	if built.err != nil {
		t.Fatalf("building postern: %v\n%s", built.err, built.output)
	}
	return built.path
}

type build struct {
	path   string
	output []byte
	err    error
}

// The binary goes beside the test's own, in a directory that go test removes.
var buildPostern = sync.OnceValue(func() build {
	self, err := os.Executable()
	if err != nil {
		return build{err: err}
	}
	dir := filepath.Dir(self)
	if run := filepath.Dir(dir); strings.HasPrefix(filepath.Base(run), "go-build") {
		dir = run // shared by the packages of one go test, which then link it once
	}
	path := filepath.Join(dir, "postern")

	// Other packages, and tests that run in namespaces, are separate processes.
	lock := flock.New(path + ".lock")
	if err := lock.Lock(); err != nil {
		return build{err: err}
	}
	defer lock.Close()

	args := []string{"build", "-buildvcs=false", "-pgo=off", "-o", path}
	info, ok := debug.ReadBuildInfo()
	if ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		args = append(args, "-race")
	}
	cmd := exec.Command("go", append(args, "./cmd/postern")...)
	cmd.Dir, cmd.Env = moduleRoot, startEnv
	output, err := cmd.CombinedOutput()
	return build{path, output, err}
})
