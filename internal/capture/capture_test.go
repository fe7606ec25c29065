package capture_test

import (
	"net/netip"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/postern-proxy/postern/internal/capture"
	"github.com/postern-proxy/postern/internal/testenv"
)

func listeners(transparent, dns string) capture.Listeners {
	var l capture.Listeners
	for address := range strings.FieldsSeq(transparent) {
		l.Transparent = append(l.Transparent, netip.MustParseAddrPort(address))
	}
	if dns != "" {
		l.DNS = netip.MustParseAddrPort(dns)
	}
	return l
}

func named(t *testing.T, name string) capture.Interface {
	t.Helper()
	iface, err := capture.ParseInterface(name)
	if err != nil {
		t.Fatal(err)
	}
	return iface
}

func TestInterfaceNameCannotChangeTheRules(t *testing.T) {
	for _, name := range []string{"", "lo", "veth*", `a"b`, "a b", "a;b", "a\n", "$a", "-a", "..", "é", "sixteen-letters0"} {
		if _, err := capture.ParseInterface(name); err == nil {
			t.Errorf("%q was accepted", name)
		}
	}
	for _, name := range []string{"a", "eth0.100", "br-0123456789ab", "0_tap"} {
		named(t, name)
	}
}

func TestListenersThatTrafficCannotReachAreRefused(t *testing.T) {
	for _, c := range []struct{ transparent, dns, want string }{
		{"", "[::]:5353", "listen.transparent is not set"},
		{"127.0.0.1:3129", "", "listen.transparent: redirected traffic cannot reach 127.0.0.1:3129"},
		{"[::1]:3129", "", "cannot reach [::1]:3129"},
		{"[::ffff:127.0.0.1]:3129", "", "cannot reach"},
		{"[fd00::1%a;b]:3129", "", "cannot reach"},
		{"0.0.0.0:0", "", "cannot reach"},
		{"[::]:3129", "127.0.0.1:5353", "listen.dns: redirected traffic cannot reach 127.0.0.1:5353"},
	} {
		_, err := capture.Ruleset(named(t, "sb0"), listeners(c.transparent, c.dns))
		if err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}

func TestEachFamilyGoesToItsFirstReachableListener(t *testing.T) {
	for transparent, want := range map[string][]string{
		"0.0.0.0:3129":             {"ipv4 tcp dport != 53 redirect to :3129"},
		"[::]:443 [::]:80":         {"ipv4 tcp dport != 53 redirect to :443", "ipv6 tcp dport != 53 redirect to :443"},
		"127.0.0.1:1 10.88.0.1:2":  {"ipv4 tcp dport != 53 dnat ip to 10.88.0.1:2"},
		"[fd00:88::1]:1 0.0.0.0:2": {"ipv4 tcp dport != 53 redirect to :2", "ipv6 tcp dport != 53 dnat ip6 to [fd00:88::1]:1"},
	} {
		text, err := capture.Ruleset(named(t, "sb0"), listeners(transparent, ""))
		if err != nil || strings.Count(text, "dport != 53") != len(want) {
			t.Errorf("%s: want %d redirects, got %v\n%s", transparent, len(want), err, text)
		}
		for _, rule := range want {
			if !strings.Contains(text, rule+"\n") {
				t.Errorf("%s: no %q in\n%s", transparent, rule, text)
			}
		}
	}
}

// withLinks makes a bridge, br-0.a, with the port sb0, whose peer is sb1. It
// returns a function that lists the loaded rules.
func withLinks(t *testing.T) func() string {
	t.Helper()
	ip, nft := testenv.Program(t, "ip"), testenv.Program(t, "nft")
	t.Setenv("PATH", filepath.Dir(nft))
	run := func(program, args string) string {
		output, err := exec.Command(program, strings.Fields(args)...).CombinedOutput()
		if err != nil {
			t.Fatalf("%s: %v\n%s", args, err, output)
		}
		return string(output)
	}
	run(ip, "link add br-0.a type bridge")
	run(ip, "link add sb0 master br-0.a type veth peer name sb1")
	run(ip, "link property add dev sb1 altname other")
	return func() string { return run(nft, "list ruleset") }
}

func TestApplyAndRemoveCanBeRepeatedAndTouchOneInterface(t *testing.T) {
	if !testenv.InNamespace(t) {
		return
	}
	loaded := withLinks(t)
	apply := func(name, transparent, dns string) {
		if err := capture.Apply(t.Context(), named(t, name), listeners(transparent, dns)); err != nil {
			t.Fatal(err)
		}
	}
	apply("sb1", "[::]:3129", "[::]:5353")
	one := loaded()
	apply("br-0.a", "0.0.0.0:3129", "")
	two := loaded()
	apply("br-0.a", "10.88.0.1:4000 [fd00:88::1]:4000", "[fd00:88::1]:53")
	apply("br-0.a", "0.0.0.0:3129", "")
	if got := loaded(); got != two || one == two {
		t.Errorf("got\n%s\nwant\n%s", got, two)
	}
	for range 2 {
		if err := capture.Remove(t.Context(), named(t, "br-0.a")); err != nil || loaded() != one {
			t.Errorf("got %v\n%s\nwant\n%s", err, loaded(), one)
		}
	}
}

func TestApplyRefusesWhereItWouldCaptureNothing(t *testing.T) {
	if !testenv.InNamespace(t) {
		return
	}
	loaded := withLinks(t)
	refused := func(name, want string) {
		err := capture.Apply(t.Context(), named(t, name), listeners("[::]:3129", ""))
		if err == nil || !strings.Contains(err.Error(), want) || loaded() != "" {
			t.Errorf("%s: got %v, want %s\n%s", name, err, want, loaded())
		}
	}
	refused("sb9", `cannot find the interface "sb9"`)
	refused("sb0", `capture "br-0.a" instead`)
	refused("other", `use "sb1"`)
	t.Setenv("PATH", t.TempDir())
	refused("sb1", "install nftables")
}
