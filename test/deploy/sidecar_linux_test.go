package deploy_test

import (
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"github.com/vishvananda/netns"
	"go.yaml.in/yaml/v3"

	"github.com/postern-proxy/postern/internal/testenv"
	"github.com/postern-proxy/postern/test/rig"
)

const posternUser, agentUser = 65532, 1000

// pod is two network namespaces with no uplink: a pod at 10.9.0.2, and its node at 10.9.0.1.
// The test's thread is in the pod, and so is what it starts.
type pod struct {
	t    *testing.T
	dir  string // open to all users
	node string // the namespace's path
	udp  net.PacketConn
}

func newPod(t *testing.T, origin *testenv.CA) *pod {
	runtime.LockOSThread() // never unlocked, so the thread ends with the test
	node, err := netns.New()
	if err != nil {
		t.Skipf("two user ids in a network namespace need root: %v", err)
	}
	t.Cleanup(func() { node.Close() })
	p := &pod{t: t, dir: t.TempDir(), node: fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), node)}
	rig.Check(t, os.Chmod(filepath.Dir(p.dir), 0o755))
	rig.Check(t, os.Chown(p.dir, posternUser, posternUser))

	listener, err := tls.Listen("tcp", "[::]:443", &tls.Config{Certificates: []tls.Certificate{origin.Leaf("api.example.com")}})
	rig.Check(t, err)
	go http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { //nolint:errcheck // ends with the listener
		_, _ = fmt.Fprint(w, "keyed: ", r.Header.Get("Authorization") == "Bearer "+rig.Secret)
	}))
	p.udp, err = net.ListenPacket("udp", "0.0.0.0:443")
	rig.Check(t, err)
	t.Cleanup(func() { listener.Close(); p.udp.Close() })

	inside, err := netns.New()
	rig.Check(t, err)
	inside.Close()
	run(t, "ip", "-batch", write(t, "pod", "link set lo up\nlink add eth0 type veth peer name pod netns "+p.node+`
address add 10.9.0.2/24 dev eth0
address add fd09::2/64 dev eth0 nodad
link set eth0 up
route add default via 10.9.0.1
`))
	run(t, "nsenter", "--net="+p.node, testenv.Program(t, "ip"), "-batch",
		write(t, "node", "address add 10.9.0.1/24 dev pod\naddress add fd09::1/64 dev pod nodad\nlink set pod up\n"))
	return p
}

func (p *pod) as(user uint32, program string, args ...string) *exec.Cmd {
	cmd := exec.Command(testenv.Program(p.t, program), args...)
	cmd.Dir, cmd.Env = p.dir, []string{}
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: user, Gid: user}}
	return cmd
}

// serve runs Postern with the manifest's listeners and sandboxes, and with files in place of Vault.
func (p *pod) serve(origin *testenv.CA) *testenv.Process {
	t := p.t
	var kept struct{ Listen, Sandboxes yaml.Node }
	rig.Check(t, yaml.Unmarshal([]byte(embedded(t, "kubernetes/sidecar.yaml", "postern.yaml")), &kept))
	config, err := yaml.Marshal(kept)
	rig.Check(t, err)
	for name, from := range map[string]string{
		"postern": testenv.Postern(t), "origin.pem": origin.File, "key": write(t, "key", rig.Secret),
		"postern.yaml": write(t, "postern.yaml", string(config)+`state_dir: .
upstream: {ca_file: origin.pem, dns: 10.9.0.1, hosts: {api.example.com: 10.9.0.1}}
routes: [{host: api.example.com, addresses: [10.9.0.1/32], credential: {file: key}}]
`)} {
		run(t, "install", from, filepath.Join(p.dir, name))
	}
	cmd := p.as(posternUser, filepath.Join(p.dir, "postern"), "serve")
	cmd.Stderr = t.Output()
	postern := testenv.Start(t, cmd)
	if !postern.AwaitPort("127.0.0.1:3129") {
		t.Fatal("postern did not start")
	}
	return postern
}

// curl calls api.example.com at an address, trusting one CA.
func (p *pod) curl(user uint32, address, ca, patience string) string {
	out, _ := p.as(user, "curl", "-s", "-m", patience, "--cacert", ca, "--resolve", "api.example.com:443:"+address, "https://api.example.com/").Output()
	return string(out)
}

func TestSidecarRulesLeaveTheAgentOnlyPostern(t *testing.T) {
	testenv.Postern(t) // built before the network goes
	origin := testenv.NewCA(t)
	p := newPod(t, origin)
	postern := p.serve(origin)
	const long, short = "30", "0.5" // a dropped packet gets no answer to wait for
	rig.Equal(t, "directly, before the rules", p.curl(agentUser, "10.9.0.1", "origin.pem", long), "keyed: false")

	confine := write(t, "confine.nft", embedded(t, "kubernetes/sidecar.yaml", "confine.nft"))
	run(t, "nft", "-f", confine)
	run(t, "nft", "-f", confine)
	rig.Equal(t, "the agent removes the rules", p.as(agentUser, "nft", "flush", "ruleset").Run() == nil, false)

	answer, err := p.as(agentUser, "dig", "+short", "@10.9.0.1", "api.example.com").Output()
	rig.Check(t, err)
	rig.Equal(t, "at the address from DNS", p.curl(agentUser, strings.TrimSpace(string(answer)), "ca.pem", long), "keyed: true")
	rig.Equal(t, "at the origin's address", p.curl(agentUser, "10.9.0.1", "ca.pem", long), "keyed: true")
	rig.Equal(t, "Postern over IPv6", p.curl(posternUser, "[fd09::1]", "origin.pem", long), "keyed: false")
	rig.Equal(t, "the agent over IPv6", p.curl(agentUser, "[fd09::1]", "origin.pem", short), "")

	_ = p.as(agentUser, "bash", "-c", "printf agent >/dev/udp/10.9.0.1/443").Run()
	rig.Check(t, p.as(posternUser, "bash", "-c", "printf postern >/dev/udp/10.9.0.1/443").Run())
	first := make([]byte, 16)
	n, _, err := p.udp.ReadFrom(first)
	rig.Check(t, err)
	rig.Equal(t, "the first datagram to leave", string(first[:n]), "postern")

	rig.Equal(t, "the agent reads metrics", p.as(agentUser, "curl", "-m", short, "http://127.0.0.1:9464/metrics").Run() == nil, false)
	fromNode := func(patience, url string) bool {
		return p.as(0, "nsenter", "--net="+p.node, testenv.Program(t, "curl"), "-f", "--noproxy", "*", "-m", patience, url).Run() == nil
	}
	own, err := net.Listen("tcp4", "0.0.0.0:8080")
	rig.Check(t, err)
	defer own.Close()
	go http.Serve(own, http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})) //nolint:errcheck // ends with the listener
	rig.Equal(t, "the node probes Postern", fromNode(long, "http://10.9.0.2:9464/readyz"), true)
	rig.Equal(t, "the node reaches another port", fromNode(short, "http://10.9.0.2:8080/"), false)

	postern.Kill()
	rig.Equal(t, "directly, with Postern gone", p.curl(agentUser, "10.9.0.1", "origin.pem", long), "")
}
