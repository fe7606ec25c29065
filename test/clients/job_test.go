//go:build linux

// Package clients runs real, unchanged clients under `postern run`, as an
// ordinary user. Postern knows only the test's DNS server and origins, so no
// client can reach a real service.
package clients

import (
	"bytes"
	"context"
	"encoding/base64"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/postern-proxy/postern/internal/testenv"
	"github.com/postern-proxy/postern/test/rig"
)

const (
	nobody   = 65534
	patience = 3 * time.Minute
	bearer   = "Bearer " + rig.Secret
)

func basic(user string) string {
	return "Basic " + base64.StdEncoding.EncodeToString([]byte(user+":"+rig.Secret))
}

// job is a user's home, working folder and config, with origins to call.
type job struct {
	*rig.Lab
	t          *testing.T
	home, work string
	postern    string
	routes     string
}

func newJob(t *testing.T) *job {
	j := &job{Lab: rig.New(t), t: t, home: t.TempDir(), work: t.TempDir()}
	j.postern = reachable(t, testenv.Postern(t), j.Dir)
	j.Key()
	return j
}

// reachable puts a program in dir, since only its owner can enter the folder in which go test builds.
func reachable(t *testing.T, program, dir string) string {
	path := filepath.Join(dir, filepath.Base(program))
	content, err := os.ReadFile(program)
	rig.Check(t, err)
	// A child forked while the file is open for writing would make it too busy to run.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	rig.Check(t, os.WriteFile(path, content, 0o755))
	return path
}

// program prefers the system's build to one in a home folder, which another user may be unable to run.
func program(t *testing.T, name string) string {
	t.Helper()
	if path, err := exec.LookPath("/usr/bin/" + name); err == nil {
		return path
	}
	return testenv.Program(t, name)
}

// demand starts an origin that serves only calls whose header has the given value.
func (j *job) demand(name, header, value string, handler http.HandlerFunc) *rig.Origin {
	return j.Origin(name, func(w http.ResponseWriter, r *http.Request) {
		if got := r.Header.Values(header); len(got) != 1 || got[0] != value {
			http.Error(w, "the origin wants its credential", http.StatusUnauthorized)
			return
		}
		handler(w, r)
	})
}

// allow adds a route with the credential to an origin. Each setting is one line of YAML.
func (j *job) allow(origin *rig.Origin, settings ...string) {
	j.routes += origin.Route(append(settings, "credential: {file: key}")...)
}

// put writes a file in the working folder.
func (j *job) put(name, content string) {
	rig.Check(j.t, os.WriteFile(filepath.Join(j.work, name), []byte(content), 0o644))
}

// script copies a client from testdata to the working folder, and returns its name.
func (j *job) script(name string) string {
	content, err := os.ReadFile(filepath.Join("testdata", name))
	rig.Check(j.t, err)
	j.put(name, string(content))
	return name
}

// start runs a command under `postern run`. Its result waits for the end.
func (j *job) start(command ...string) (wait func() result) {
	j.t.Helper()
	config := j.Write("postern.yaml", fmt.Sprintf("upstream: {ca_file: %q, dns: [%q]}\nroutes:\n%s", j.CA.File, j.DNS.Address, j.routes))
	ctx, cancel := context.WithTimeout(j.t.Context(), patience)
	j.t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, j.postern, append([]string{"run", "--config", config, "--"}, command...)...)
	cmd.Dir, cmd.WaitDelay = j.work, rig.Patience
	cmd.Env = []string{"HOME=" + j.home, "PATH=/usr/bin:/bin:" + os.Getenv("PATH"), "GORACE=atexit_sleep_ms=0"}
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Credential: j.dropRoot()}
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	rig.Check(j.t, cmd.Start())
	return func() result {
		err := cmd.Wait()
		return result{j.t, stdout.String(), stderr.String(), err}
	}
}

func (j *job) run(command ...string) result {
	j.t.Helper()
	return j.start(command...)()
}

// dropRoot gives the job's files to an unprivileged user and returns that user, if the test is root.
func (j *job) dropRoot() *syscall.Credential {
	if os.Getuid() != 0 {
		return nil
	}
	rig.Check(j.t, os.Chmod(filepath.Dir(j.Dir), 0o755))
	for _, dir := range []string{j.Dir, j.home, j.work, filepath.Dir(j.CA.File)} {
		rig.Check(j.t, filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
			if err != nil {
				return err
			}
			return os.Lchown(path, nobody, nobody)
		}))
	}
	return &syscall.Credential{Uid: nobody, Gid: nobody}
}

type result struct {
	t              *testing.T
	stdout, stderr string
	err            error
}

// want checks that the command succeeded and printed text, and that Postern refused nothing.
func (r result) want(text string) {
	r.t.Helper()
	r.check(r.err == nil && strings.Contains(r.stdout, text) && !strings.Contains(r.stderr, "refused"), "success with "+text)
}

// wantRefusal checks that the command failed, and that the user is told the code.
func (r result) wantRefusal(code string) {
	r.t.Helper()
	r.check(r.err != nil && strings.Contains(r.stderr, code), "failure with "+code)
}

func (r result) check(ok bool, want string) {
	r.t.Helper()
	if strings.Contains(r.stderr, "unprivileged user namespaces") && r.err != nil {
		r.t.Skipf("postern run cannot make its jail here: %s", r.stderr)
	}
	if !ok || strings.Contains(r.stdout+r.stderr, rig.Secret) || strings.Contains(r.stderr, "DATA RACE") {
		r.t.Fatalf("want %s, and no secret or race; got %v\nstdout: %s\nstderr: %s", want, r.err, r.stdout, r.stderr)
	}
}
