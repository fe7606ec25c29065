// Package gateway_test runs the postern binary as the gateway of sandboxes.
// Every address here belongs to a namespace that the test made, with no uplink.
package gateway_test

import (
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/vishvananda/netns"

	"github.com/postern-proxy/postern/internal/testenv"
)

// family is 4 or 6.
type family int

var families = []family{4, 6}

func (f family) String() string { return fmt.Sprintf("IPv%d", f) }
func (f family) flag() string   { return fmt.Sprintf("-%d", f) }

// host is a network namespace on its own subnet, routed through the gateway,
// which is the namespace of the test itself.
type host struct {
	t      *testing.T
	name   string // also of its namespace, and of the gateway's interface to it
	subnet int
}

func (h host) address(f family, last int) netip.Addr {
	if f == 4 {
		return netip.MustParseAddr(fmt.Sprintf("10.88.%d.%d", h.subnet, last))
	}
	return netip.MustParseAddr(fmt.Sprintf("fd00:88:%d::%d", h.subnet, last))
}

func (h host) gateway(f family) netip.Addr { return h.address(f, 1) }
func (h host) own(f family) netip.Addr     { return h.address(f, 2) }

// linkIndex is that of every host's eth0, for use as an IPv6 zone.
const linkIndex = 1000

type linkKind int

const (
	veth linkKind = iota
	bridge
)

func newHost(t *testing.T, name string, subnet int, kind linkKind) host {
	t.Helper()
	h := host{t, name, subnet}
	ip(t, "netns add %s", name)
	h.inside(func() { sysctl(t, "ipv6/conf/default/accept_dad", "0") })
	port := name
	if kind == bridge {
		port += "-port"
	}
	ip(t, "-n %s link add eth0 index %d type veth peer name %s netns %d", name, linkIndex, port, os.Getpid())
	if kind == bridge {
		ip(t, "link add %s type bridge", name)
		ip(t, "link set %s master %s up", port, name)
	}
	ip(t, "link set %s up", name)
	ip(t, "address add fe80::1/64 dev %s", name)
	ip(t, "-n %s link set lo up", name)
	ip(t, "-n %s link set eth0 up", name)
	for f, bits := range map[family]int{4: 24, 6: 64} {
		ip(t, "address add %s/%d dev %s", h.gateway(f), bits, name)
		ip(t, "-n %s address add %s/%d dev eth0", name, h.own(f), bits)
		ip(t, "-n %s route add default via %s", name, h.gateway(f))
	}
	return h
}

// inside runs f in the host's namespace. Sockets that f opens stay there.
func (h host) inside(f func()) {
	runtime.LockOSThread()
	home, err := netns.Get()
	must(h.t, err)
	defer home.Close()
	there, err := netns.GetFromName(h.name)
	must(h.t, err)
	defer there.Close()
	must(h.t, netns.Set(there))
	defer func() {
		must(h.t, netns.Set(home))
		runtime.UnlockOSThread()
	}()
	f()
}

// onGateway is the gateway's counterpart of host.inside.
func onGateway(f func()) { f() }

// run returns what a program prints on the host, where it has no environment.
func (h host) run(program string, args ...string) (output string, err error) {
	cmd := exec.Command(testenv.Program(h.t, program), args...)
	cmd.Env = []string{}
	h.inside(func() {
		var text []byte
		text, err = cmd.CombinedOutput()
		output = string(text)
	})
	return output, err
}

// becomeRouter leaves it to Postern's rules alone to stop anything.
func becomeRouter(t *testing.T) {
	t.Helper()
	sysctl(t, "ipv4/ip_forward", "1")
	sysctl(t, "ipv6/conf/all/forwarding", "1")
	sysctl(t, "ipv4/conf/all/rp_filter", "0")
	sysctl(t, "ipv4/conf/default/rp_filter", "0")
	sysctl(t, "ipv6/conf/default/accept_dad", "0")
}

// privateResolvConf covers /etc/resolv.conf in the test's own mount namespace,
// and returns the file that now stands in for it.
func privateResolvConf(t *testing.T) string {
	t.Helper()
	const path = "/etc/resolv.conf"
	if target, err := os.Readlink(path); err == nil {
		if !filepath.IsAbs(target) {
			target = filepath.Join("/etc", target)
		}
		if strings.HasPrefix(target, "/run/") { // which is private and empty here
			must(t, os.MkdirAll(filepath.Dir(target), 0o700))
			return target
		}
	}
	const file = "/run/resolv.conf"
	must(t, os.WriteFile(file, nil, 0o600))
	command(t, "mount", "--no-mtab", "--bind", file, path)
	return file
}

func sysctl(t *testing.T, key, value string) {
	t.Helper()
	must(t, os.WriteFile("/proc/sys/net/"+key, []byte(value), 0))
}

func ip(t *testing.T, format string, args ...any) {
	t.Helper()
	command(t, "ip", strings.Fields(fmt.Sprintf(format, args...))...)
}

func command(t *testing.T, program string, args ...string) string {
	t.Helper()
	output, err := exec.Command(testenv.Program(t, program), args...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s %q: %v\n%s", program, args, err, output)
	}
	return string(output)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
