//go:build linux

package page

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/postern-proxy/postern/internal/testenv"
	"github.com/postern-proxy/postern/test/rig"
)

// A site is a user's machine.
type site struct {
	*rig.Lab
	t      *testing.T
	binary string
}

// newSite is nil outside the namespace, where the test has nothing more to do.
func newSite(t *testing.T) *site {
	t.Helper()
	t.Parallel()
	binary := testenv.Postern(t)
	if !testenv.InNamespace(t) {
		return nil
	}
	return &site{rig.New(t), t, binary}
}

func (s *site) command(args ...string) *exec.Cmd {
	cmd := exec.Command(s.binary, args...)
	cmd.Dir, cmd.Stderr = s.Dir, s.t.Output()
	cmd.Env = []string{
		"PATH=" + os.Getenv("PATH"), "HOME=" + filepath.Join(s.Dir, "home"), "TMPDIR=" + s.Dir, "GORACE=atexit_sleep_ms=0",
		"POSTERN_CONFIG=" + filepath.Join(s.Dir, "postern.yaml"),
	}
	return cmd
}

func (s *site) run(args ...string) []byte {
	s.t.Helper()
	output, err := s.command(args...).Output()
	if err != nil {
		s.t.Fatalf("postern %q: %v\n%s", args, err, output)
	}
	return output
}

func (s *site) link() string {
	s.t.Helper()
	var links []struct{ URL string }
	rig.Check(s.t, json.Unmarshal(s.run("approvals", "open", "--json"), &links))
	return links[0].URL
}

// serve runs a proxy with any listeners, and returns its address.
func (s *site) serve(listen, config string) string {
	s.t.Helper()
	const address = "127.0.0.1:3128"
	s.Write("postern.yaml", fmt.Sprintf("listen: {proxy: %q, %s}\nstate_dir: state\nupstream: {dns: [%q]}\n%s", address, listen, s.DNS.Address, config))
	if !testenv.Start(s.t, s.command("serve")).AwaitPort(address) {
		s.t.Fatal("the proxy did not start")
	}
	return address
}

func read(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	rig.Check(t, err)
	return string(content)
}
