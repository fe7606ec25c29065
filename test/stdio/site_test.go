//go:build linux

// Package stdio tests `postern stdio`, in namespaces that have no uplink.
package stdio

import (
	"bufio"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/postern-proxy/postern/internal/testenv"
	"github.com/postern-proxy/postern/test/rig"
)

// A site is a user's machine with one local server, named "local", whose folder is work.
type site struct {
	*rig.Lab
	t            *testing.T
	binary, work string
	env          []string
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
	s.work = s.path("work")
	rig.Check(t, os.Mkdir(s.work, 0o700))
	return s
}

func (s *site) path(name string) string { return filepath.Join(s.Dir, name) }

func (s *site) read(path string) string {
	s.t.Helper()
	content, err := os.ReadFile(path)
	rig.Check(s.t, err)
	return string(content)
}

func (s *site) digest(path string) string {
	return fmt.Sprintf("%x", sha256.Sum256([]byte(s.read(path))))
}

// configure pins the files in command. More holds further keys of the server, then of the config.
func (s *site) configure(more string, command ...string) {
	var words, digests string
	for _, word := range command {
		words += fmt.Sprintf("%q, ", word)
		if info, err := os.Stat(word); err == nil && info.Mode().IsRegular() {
			digests += fmt.Sprintf("%q: %q, ", word, s.digest(word))
		}
	}
	s.Write("postern.yaml", fmt.Sprintf("upstream: {ca_file: %q, dns: [%q]}\nservers:\n- name: local\n  dir: work\n  command: [%s]\n  sha256: {%s}\n%s\n",
		s.CA.File, s.DNS.Address, words, digests, more))
}

func (s *site) command(args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(context.Background(), rig.Patience)
	s.t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, s.binary, args...)
	cmd.Dir = s.Dir
	cmd.Env = append([]string{
		"PATH=" + os.Getenv("PATH"), "HOME=" + s.path("home"), "TMPDIR=" + s.Dir, "GORACE=atexit_sleep_ms=0", "POSTERN_CONFIG=" + s.path("postern.yaml"),
	}, s.env...)
	return cmd
}

// want runs postern with no input, and checks its status and phrases of its output.
func (s *site) want(status int, args string, phrases ...string) {
	s.t.Helper()
	cmd := s.command(strings.Fields(args)...)
	output, _ := cmd.CombinedOutput()
	if got := cmd.ProcessState.ExitCode(); got != status {
		s.t.Fatalf("postern %s: got status %d, want %d\n%s", args, got, status, output)
	}
	contains(s.t, string(output), phrases...)
}

func contains(t *testing.T, text string, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(text, phrase) {
			t.Errorf("%q is not in:\n%.2000s", phrase, text)
		}
	}
}

func lacks(t *testing.T, text string, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if strings.Contains(text, phrase) {
			t.Errorf("%q is in:\n%.2000s", phrase, text)
		}
	}
}

// connect launches `postern stdio` from the Go SDK's client.
func (s *site) connect(version string, options *mcp.ClientOptions) *mcp.ClientSession {
	s.t.Helper()
	cmd := s.command("stdio", "--log", s.path("log"), "local")
	cmd.Stderr = s.t.Output()
	client := mcp.NewClient(&mcp.Implementation{Name: "test", Version: "1"}, options)
	session, err := client.Connect(s.t.Context(), &mcp.CommandTransport{Command: cmd}, &mcp.ClientSessionOptions{ProtocolVersion: version})
	rig.Check(s.t, err)
	s.t.Cleanup(func() { rig.Check(s.t, session.Close()) })
	return session
}

// call returns a result's text, after "error: " if it is one.
func call(t *testing.T, session *mcp.ClientSession, tool string, arguments map[string]any) string {
	t.Helper()
	result, err := session.CallTool(t.Context(), &mcp.CallToolParams{Name: tool, Arguments: arguments})
	rig.Check(t, err)
	text := result.Content[0].(*mcp.TextContent).Text
	if result.IsError {
		return "error: " + text
	}
	return text
}

// A wire is a client that writes its own lines.
type wire struct {
	t      *testing.T
	cmd    *exec.Cmd
	stdin  io.WriteCloser
	stdout *bufio.Reader
	stderr strings.Builder
}

// dial sends its first messages together, as they must keep their order even so.
func (s *site) dial() *wire {
	s.t.Helper()
	w := &wire{t: s.t, cmd: s.command("stdio", "local")}
	stdout, err := w.cmd.StdoutPipe()
	rig.Check(s.t, err)
	w.stdin, err = w.cmd.StdinPipe()
	rig.Check(s.t, err)
	w.stdout, w.cmd.Stderr = bufio.NewReader(stdout), &w.stderr
	rig.Check(s.t, w.cmd.Start())
	w.send(`{"jsonrpc":"2.0","id":0,"method":"initialize","params":{"protocolVersion":"2025-11-25","capabilities":{},"clientInfo":{"name":"test","version":"1"}}}`)
	w.send(`{"jsonrpc":"2.0","method":"notifications/initialized"}`)
	return w.call(1, "echo").want(`"id":0,`, "serverInfo").want(`"id":1,`, "echoed")
}

func (w *wire) send(line string) *wire {
	w.t.Helper()
	_, err := io.WriteString(w.stdin, line+"\n")
	rig.Check(w.t, err)
	return w
}

// call asks the fixture for one of its acts.
func (w *wire) call(id int, act string) *wire {
	w.t.Helper()
	return w.send(fmt.Sprintf(`{"jsonrpc":"2.0","id":%d,"method":"tools/call","params":{"name":"get_act","arguments":{"act":%q}}}`, id, act))
}

func (w *wire) want(phrases ...string) *wire {
	w.t.Helper()
	line, err := w.stdout.ReadString('\n')
	if err != nil {
		_ = w.cmd.Wait()
		w.t.Fatalf("the output ended before %q\n%s", phrases, &w.stderr)
	}
	contains(w.t, line, phrases...)
	return w
}

// exits returns what was left on standard output.
func (w *wire) exits(status int, phrases ...string) string {
	w.t.Helper()
	rest, _ := io.ReadAll(w.stdout)
	_ = w.cmd.Wait()
	rig.Equal(w.t, "status", w.cmd.ProcessState.ExitCode(), status)
	contains(w.t, w.stderr.String(), phrases...)
	lacks(w.t, w.stderr.String(), "DATA RACE", "\x1b")
	return string(rest)
}
