//go:build linux

// Package terminal tests `postern approvals` against real processes, in namespaces that have no uplink.
package terminal

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/postern-proxy/postern/internal/approval"
	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/internal/testenv"
	"github.com/postern-proxy/postern/test/rig"
)

// A site has one document, and a route on which a PUT to it waits for a person.
type site struct {
	*rig.Lab
	t                   *testing.T
	binary, url, config string
	writes              atomic.Int32
}

// newSite is nil outside the namespace, where the test has nothing more to do.
func newSite(t *testing.T) *site {
	t.Helper()
	t.Parallel()
	binary := testenv.Postern(t)
	if !testenv.InNamespace(t) {
		return nil
	}
	s := &site{Lab: rig.New(t), t: t, binary: binary}
	origin := s.Origin("api.example.com", func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPut {
			s.writes.Add(1)
		}
		w.Header().Set("Content-Type", "text/plain")
		w.Header().Set("ETag", `"1"`)
		_, _ = io.WriteString(w, "old\n")
	})
	s.url, s.config = origin.URL+"/doc", "approvals: {hold: 1ms}\nroutes:\n"+origin.Route("confirm: [PUT]")
	rig.Check(t, os.Mkdir(s.Dir+"/work", 0o700))
	return s
}

func (s *site) put(proxy *rig.Proxy, body string) rig.Reply {
	return proxy.Client(rig.HTTP1).Call(http.MethodPut, s.url, strings.NewReader(body))
}

// file leaves a call waiting, and returns its id.
func (s *site) file(proxy *rig.Proxy, body string) string {
	s.t.Helper()
	s.put(proxy, body).WantRefusal(refusal.ApprovalRequired)
	calls := s.list()
	return calls[len(calls)-1].ID
}

func (s *site) command(args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(context.Background(), rig.Patience)
	s.t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, s.binary, args...)
	cmd.Dir = s.Dir + "/work"
	cmd.Env = []string{"PATH=" + s.Dir + ":" + os.Getenv("PATH"), "HOME=" + s.Dir, "GORACE=atexit_sleep_ms=0", "POSTERN_CONFIG=" + s.Dir + "/postern.yaml"}
	return cmd
}

func (s *site) approvals(args ...string) *exec.Cmd {
	return s.command(append([]string{"approvals"}, args...)...)
}

func (s *site) list() (calls []approval.Summary) {
	s.t.Helper()
	output, err := s.approvals("list", "--json").Output()
	rig.Check(s.t, err)
	rig.Check(s.t, json.Unmarshal(output, &calls))
	return calls
}

// want runs cmd, and checks its status and phrases of its output.
func (s *site) want(cmd *exec.Cmd, status int, phrases ...string) string {
	s.t.Helper()
	output, _ := cmd.CombinedOutput()
	if got := cmd.ProcessState.ExitCode(); got != status {
		s.t.Fatalf("%q: got status %d, want %d\n%s", cmd.Args, got, status, output)
	}
	contains(s.t, string(output), phrases...)
	return string(output)
}

func contains(t *testing.T, text string, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(text, phrase) {
			t.Errorf("%q is not in:\n%s", phrase, text)
		}
	}
}

// onTerminal runs cmd on a new terminal at which keys are typed, and returns the screen.
func (s *site) onTerminal(cmd *exec.Cmd, keys string, status int) string {
	s.t.Helper()
	screen, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	rig.Check(s.t, err)
	defer screen.Close()
	rig.Check(s.t, unix.IoctlSetPointerInt(int(screen.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetUint32(int(screen.Fd()), unix.TIOCGPTN)
	rig.Check(s.t, err)
	terminal, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	rig.Check(s.t, err)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = terminal, terminal, terminal
	rig.Check(s.t, cmd.Start())
	rig.Check(s.t, terminal.Close())
	_, _ = screen.WriteString(keys)
	shown, _ := io.ReadAll(screen) // it ends with an error once cmd has gone
	_ = cmd.Wait()
	rig.Equal(s.t, "status after "+string(shown), cmd.ProcessState.ExitCode(), status)
	return string(shown)
}
