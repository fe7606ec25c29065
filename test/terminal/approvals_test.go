//go:build linux

package terminal

import (
	"bufio"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/internal/testenv"
	"github.com/postern-proxy/postern/test/rig"
)

func TestAnApprovedCallRunsOnceAndADeniedOneNever(t *testing.T) {
	s := newSite(t)
	if s == nil {
		return
	}
	proxy := s.Start(s.config)
	s.want(s.approvals("list", "--json"), 0, "[]")
	good, bad := s.file(proxy, "good"), s.file(proxy, "bad")
	s.want(s.approvals("list"), 0, good, bad, "PUT")
	s.want(s.approvals("approve", good), 2, "--yes")
	s.want(s.approvals("approve", "--yes", good[:8]), 1, "no such call")
	s.want(s.approvals("approve", "--yes", good), 0, `"body": "good"`, "Approved "+good)
	s.want(s.approvals("approve", "--yes", good), 1, "already approved")
	s.want(s.approvals("deny", "--json", bad), 0, `"status": "denied"`, `"person": "root"`)
	s.put(proxy, "bad").WantRefusal(refusal.ApprovalDenied)
	s.put(proxy, "good").Want(200, "old\n")
	s.put(proxy, "good").WantRefusal(refusal.ApprovalRequired)
	s.want(s.approvals("approve", "--yes", good), 1, "no such call")
	rig.Equal(t, "writes", s.writes.Load(), 1)
}

func TestTheTerminalShowsHostileTextAsTextAndOnlyYesApproves(t *testing.T) {
	s := newSite(t)
	if s == nil {
		return
	}
	const hidden = "\x1b\u009b\u202e\U000e0041"
	id := s.file(s.Start(s.config), "new"+hidden+"\n")
	shown := s.want(s.approvals("show", id), 0, "  -old\n", `+new\u001b\u009b\u202e\udb40\udc41`, s.url, string(s.list()[0].Digest), "Time left")
	if strings.ContainsAny(shown, hidden) {
		t.Errorf("hidden characters in %q", shown)
	}
	for _, keys := range []string{"\n", "no\n", "\x04"} {
		contains(t, s.onTerminal(s.approvals("approve", id), keys, 1), "-old", "[y/N]", "still waits")
	}
	rig.Equal(t, "waiting", len(s.list()), 1)
	contains(t, s.onTerminal(s.approvals("approve", id), "y\n", 0), "Approved")
}

func TestTheOwnerDecidesOnlyIfAmongTheApprovers(t *testing.T) {
	s := newSite(t)
	if s == nil {
		return
	}
	for approver, status := range map[string]int{"ops@example.com": 1, "root": 0} {
		proxy := s.Start(s.config + "sandboxes: [{name: ci, from: 127.0.0.1, approvers: " + approver + "}]")
		s.want(s.approvals("approve", "--yes", s.file(proxy, "new")), status, []string{"Approved", `does not list "root"`}[status])
		proxy.Stop()
	}
}

func TestAJailedCommandCannotApprove(t *testing.T) {
	s := newSite(t)
	if s == nil {
		return
	}
	served := s.file(s.Start(s.config), "served")
	run := s.command("run", "--unix-sockets", "--", "sh", "-c", `
		put() { "$2" -s -o /dev/null -w '%{http_code}\n' -X PUT -d new "$3"; }
		put "$@"; read ids
		for id in $ids; do "$1" approvals approve --yes $id; done
		"$1" approvals list --json; read _
		put "$@"`, "sh", s.binary, testenv.Program(t, "curl"), s.url)
	var stderr strings.Builder
	run.Stderr = &stderr
	stdin, err := run.StdinPipe()
	rig.Check(t, err)
	stdout, err := run.StdoutPipe()
	rig.Check(t, err)
	rig.Check(t, run.Start())
	lines := bufio.NewScanner(stdout)
	next := func() string { lines.Scan(); return lines.Text() }

	rig.Equal(t, "first try", next(), "403")
	own := s.list()[1].ID
	_, _ = fmt.Fprintln(stdin, served, own)
	rig.Equal(t, "the list inside", next(), "[]")
	rig.Equal(t, "waiting", len(s.list()), 2)
	s.want(s.approvals("approve", "--yes", own), 0)
	_, _ = fmt.Fprintln(stdin)
	rig.Equal(t, "second try", next(), "200")
	rig.Check(t, run.Wait())
	contains(t, stderr.String(), "no such call is waiting", "(approval_required, 1×): it needed a person")
	rig.Equal(t, "writes", s.writes.Load(), 1)
}

// This is where a jailed command stands if it has unix sockets on an older kernel, and sees another state folder.
func TestAPeerInAnotherPIDNamespaceIsRefused(t *testing.T) {
	s := newSite(t)
	if s == nil {
		return
	}
	id := s.file(s.Start(s.config), "new")
	inside := s.approvals("approve", "--yes", id)
	inside.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWPID}
	s.want(inside, 1, "not from a jail")
	s.want(s.approvals("approve", "--yes", id), 0)
}

func TestStdioHasASocketWhileItRuns(t *testing.T) {
	s := newSite(t)
	if s == nil {
		return
	}
	cat := testenv.Program(t, "cat")
	program, err := os.ReadFile(cat)
	rig.Check(t, err)
	s.Configure(fmt.Sprintf("servers: [{name: quiet, dir: work, command: [%q], sha256: {%[1]q: %q}}]", cat, fmt.Sprintf("%x", sha256.Sum256(program))))
	stdio := s.command("stdio", "quiet")
	stdin, err := stdio.StdinPipe()
	rig.Check(t, err)
	rig.Check(t, stdio.Start())
	sockets := func() int { found, _ := filepath.Glob(s.Dir + "/state/sockets/stdio-*.sock"); return len(found) }
	rig.Eventually(t, "a socket", func() bool { return sockets() == 1 })
	rig.Equal(t, "list", s.want(s.approvals("list"), 0), "No call is waiting.\n")
	s.want(s.approvals("open"), 0, "http://127.0.0.1:")
	rig.Check(t, stdin.Close())
	rig.Check(t, stdio.Wait())
	rig.Equal(t, "sockets", sockets(), 0)
}

func TestOpenStartsABrowserOnlyOnADesktopTerminal(t *testing.T) {
	s := newSite(t)
	if s == nil {
		return
	}
	s.Start(s.config)
	rig.Check(t, os.Chmod(s.Write("xdg-open", "#!/bin/sh\necho \"$1\" >> \"$HOME/opened\"\n"), 0o700))
	piped, remote, desktop := s.approvals("open"), s.approvals("open"), s.approvals("open")
	piped.Env, desktop.Env = append(piped.Env, "DISPLAY=:0"), append(desktop.Env, "DISPLAY=:0")
	remote.Env = append(remote.Env, "DISPLAY=:0", "SSH_CONNECTION=yes")
	s.want(piped, 0, "http://127.0.0.1:")
	s.onTerminal(remote, "", 0)
	s.onTerminal(s.approvals("open"), "", 0)
	link := strings.TrimSpace(s.onTerminal(desktop, "", 0))
	rig.Eventually(t, "the last link alone is opened", func() bool {
		opened, _ := os.ReadFile(s.Dir + "/opened")
		return string(opened) == link+"\n"
	})
}
