//go:build linux

package gateway_test

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/postern-proxy/postern/internal/testenv"
)

const tunnelConfig = `
listen: {proxy: "[::]:3128", ` + dualStack + `}
state_dir: state
upstream:
  ca_file: %q
  dns: [127.0.0.1:9]
  hosts: {api.example.com: 10.88.9.2, docs.example.com: 10.88.9.2}
routes:
  - {name: ssh, host: "api.example.com:22", tunnel: true, addresses: [10.88.9.2/32]}
  - {name: literal, host: "10.88.9.2:22", tunnel: true, addresses: [10.88.9.2/32]}
  - {name: pinned, host: docs.example.com, tunnel: true, addresses: [10.88.9.2/32]}
  - {name: api, host: api.example.com, addresses: [10.88.9.2/32]}
sandboxes:
  - {name: builder, from: [10.88.1.0/24, "fd00:88:1::/64"]}
  - {name: reader, from: [10.88.2.0/24, "fd00:88:2::/64"], routes: [api]}
`

func newTunnelSite(t *testing.T) (*site, *testenv.CA) {
	t.Helper()
	becomeRouter(t)
	s := &site{
		t: t, dir: t.TempDir(), resolvConf: privateResolvConf(t),
		builder: newHost(t, "builder", 1, veth), reader: newHost(t, "reader", 2, veth), outside: newHost(t, "outside", 9, veth),
	}
	ca := testenv.NewCA(t)
	s.startOrigin(ca)
	must(t, os.WriteFile(s.path("postern.yaml"), fmt.Appendf(nil, tunnelConfig, ca.File), 0o600))
	s.startPostern()
	s.capture("apply", s.builder, s.reader)
	s.useNameserver(s.outside.own(4))
	return s, ca
}

func TestCapturedClientSeesTheOriginsOwnCertificateOnlyInATunnel(t *testing.T) {
	if !testenv.InNamespace(t) {
		return
	}
	s, ca := newTunnelSite(t)
	s.wantCall("", s.builder, 4, "--cacert", ca.File, docsURL)
	for _, f := range families {
		byName := []string{"--cacert", ca.File, "--resolve", pinned("docs.example.com", s.outside.own(f)), docsURL}
		s.wantCall("", s.builder, f, byName...)
		s.wantRefusal("curl: (", s.reader, f, byName...)
	}
	s.wantCall("", s.builder, 4, apiURL)
	s.wantRefusal("curl: (60)", s.builder, 4, "--cacert", ca.File, apiURL)
	// The tunnel's address with another host's name.
	s.wantRefusal("curl: (", s.builder, 4, "--cacert", ca.File, "--connect-to", "::docs.example.com:", apiURL)
}

func TestCapturedSSHRunsACommandThroughATunnel(t *testing.T) {
	if !testenv.InNamespace(t) {
		return
	}
	s, _ := newTunnelSite(t)
	s.startSSHD()
	ssh := func(from host, to string) (string, error) {
		return from.run("ssh", "-F", os.DevNull, "-i", s.path("id"), "-o", "BatchMode=yes", "-o", "ConnectTimeout=30",
			"-o", "UserKnownHostsFile="+s.path("known_hosts"), "guest@"+to, "echo through")
	}
	for _, to := range []string{"api.example.com", "10.88.9.2"} {
		if output, err := ssh(s.builder, to); err != nil || !strings.HasSuffix(output, "through\n") {
			t.Errorf("ssh to %s: %v\n%s", to, err, output)
		}
		if output, err := ssh(s.reader, to); err == nil || !strings.Contains(output, "reset") {
			t.Errorf("ssh to %s from a sandbox without the route: %v, want a reset\n%s", to, err, output)
		}
	}
}

// startSSHD runs sshd as inetd would, and as an ordinary user, which needs no account for privilege separation.
func (s *site) startSSHD() {
	t, sshd := s.t, testenv.Program(s.t, "sshd")
	command(t, "ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", s.path("id"))
	public, err := os.ReadFile(s.path("id.pub"))
	must(t, err)
	must(t, os.WriteFile(s.path("known_hosts"), append([]byte("* "), public...), 0o600))
	must(t, os.WriteFile(s.path("passwd"), fmt.Appendf(nil, "root:*:0:0::%s:/bin/sh\nguest:*:1000:1000::%[1]s:/bin/sh\n", s.dir), 0o600))
	command(t, "mount", "--no-mtab", "--bind", s.path("passwd"), "/etc/passwd") // in the test's own mount namespace

	var listener *net.TCPListener
	s.outside.inside(func() { listener, err = net.ListenTCP("tcp", &net.TCPAddr{Port: 22}) })
	must(t, err)
	t.Cleanup(func() { listener.Close() })
	guest := []syscall.SysProcIDMap{{ContainerID: 1000, HostID: 0, Size: 1}}
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			cmd := exec.CommandContext(t.Context(), sshd, "-i", "-e", "-f", os.DevNull, "-h", s.path("id"),
				"-o", "AuthorizedKeysFile="+s.path("id.pub"), "-o", "StrictModes=no")
			socket, _ := conn.(*net.TCPConn).File() // without it, ssh fails
			cmd.Stdin, cmd.Stdout, cmd.Stderr = socket, socket, os.Stderr
			cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWUSER, UidMappings: guest, GidMappings: guest}
			_ = cmd.Run() // what ssh prints is the verdict
			socket.Close()
			conn.Close()
		}
	}()
}
