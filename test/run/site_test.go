//go:build linux

// Package run tests `postern run`, in namespaces that have no uplink.
package run

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/postern-proxy/postern/internal/testenv"
	"github.com/postern-proxy/postern/test/rig"
)

// A site is one user's machine: a home folder with a project in it, and a copy of the binary.
type site struct {
	*rig.Lab
	t                 *testing.T
	uid               int
	home, dir, binary string
	env               []string
}

// eachUser runs test as root and as another user.
func eachUser(t *testing.T, test func(t *testing.T, s *site)) {
	t.Helper()
	built := testenv.Postern(t)
	if !testenv.InNamespace(t) {
		return
	}
	for _, uid := range []int{0, 1000} {
		t.Run(fmt.Sprint("uid", uid), func(t *testing.T) {
			s := &site{Lab: rig.New(t), t: t, uid: uid}
			s.home, s.dir, s.binary = s.path("home"), s.path("home/project"), s.path("bin/postern")
			s.host(`mkdir -p home/project bin && cp "$1" bin/postern`, built)
			test(t, s)
		})
	}
}

func (s *site) path(name string) string { return filepath.Join(s.Dir, name) }

// host runs a script outside the jail, in the Lab's folder.
func (s *site) host(script string, args ...string) string {
	s.t.Helper()
	cmd := exec.Command("sh", append([]string{"-ec", script, "sh"}, args...)...)
	cmd.Dir = s.Dir
	output, err := cmd.CombinedOutput()
	if err != nil {
		s.t.Fatalf("%s: %v\n%s", script, err, output)
	}
	return string(output)
}

// config writes a config that finds the Lab's origins, and returns the flag that names it.
func (s *site) config(name, rest string) string {
	return "--config=" + s.Write(name, fmt.Sprintf("upstream: {ca_file: %q, dns: [%q]}\n%s", s.CA.File, s.DNS.Address, rest))
}

func (s *site) command(program string, args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(s.t.Context(), rig.Patience)
	s.t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir = s.dir
	cmd.Env = append([]string{"PATH=" + os.Getenv("PATH"), "HOME=" + s.home, "TMPDIR=" + s.Dir, "GORACE=atexit_sleep_ms=0"}, s.env...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if s.uid != 0 {
		ids := []syscall.SysProcIDMap{{ContainerID: s.uid, Size: 1}}
		cmd.SysProcAttr.Cloneflags, cmd.SysProcAttr.UidMappings, cmd.SysProcAttr.GidMappings = syscall.CLONE_NEWUSER, ids, ids
	}
	return cmd
}

// A job is a running `postern run`. Its script can wait for the test with `pause`.
type job struct {
	t      *testing.T
	cmd    *exec.Cmd
	stdin  io.Writer
	stdout *bufio.Reader
	stderr strings.Builder
}

func (s *site) start(script string, flags ...string) *job {
	s.t.Helper()
	return s.launch(s.command(s.binary, append(append([]string{"run"}, flags...), "--", "sh", "-c", "pause() { echo paused; read _; }; "+script)...))
}

func (s *site) launch(cmd *exec.Cmd) *job {
	s.t.Helper()
	stdin, err := cmd.StdinPipe()
	rig.Check(s.t, err)
	stdout, err := cmd.StdoutPipe()
	rig.Check(s.t, err)
	j := &job{t: s.t, cmd: cmd, stdin: stdin, stdout: bufio.NewReader(stdout)}
	cmd.Stderr = &j.stderr
	rig.Check(s.t, cmd.Start())
	return j
}

// paused waits for the script's pause, before which it must have printed nothing.
func (j *job) paused() *job {
	j.t.Helper()
	if line, _ := j.stdout.ReadString('\n'); line != "paused\n" {
		_ = j.cmd.Process.Kill()
		_ = j.cmd.Wait()
		j.t.Fatalf("got %q before the pause\n%s", line, &j.stderr)
	}
	return j
}

func (j *job) resume() *job {
	_, _ = io.WriteString(j.stdin, "\n") // want reports a job that has gone
	return j
}

// want checks the status, the rest of standard output, and phrases of standard error.
func (j *job) want(status int, stdout string, phrases ...string) {
	j.t.Helper()
	got, _ := io.ReadAll(j.stdout)
	_ = j.cmd.Wait()
	if code := j.cmd.ProcessState.ExitCode(); code != status || string(got) != stdout || strings.Contains(j.stderr.String(), "DATA RACE") {
		j.t.Errorf("got status %d and %q, want %d and %q\n%s", code, got, status, stdout, &j.stderr)
	}
	for _, phrase := range phrases {
		if !strings.Contains(j.stderr.String(), phrase) {
			j.t.Errorf("standard error lacks %q:\n%s", phrase, &j.stderr)
		}
	}
}
