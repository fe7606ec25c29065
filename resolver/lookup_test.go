package resolver

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/postern-proxy/postern/internal/refusal"
)

func TestLookupTakesOnlyAnswersToItsQuestion(t *testing.T) {
	type server = func(query, reply *dns.Msg, overTCP bool)
	good := zone("api.test. A 10.0.0.1", "api.test. AAAA fd12::1")
	goodBut := func(spoil server) server {
		return func(q, r *dns.Msg, tcp bool) { good(q, r, tcp); spoil(q, r, tcp) }
	}
	rcode := func(code int) server { return goodBut(func(_, r *dns.Msg, _ bool) { r.Rcode = code }) }
	const both, failed = "[10.0.0.1 fd12::1]", "[]"
	for name, c := range map[string]struct {
		servers []server
		want    string
	}{
		"both families":     {[]server{good}, both},
		"alias":             {[]server{zone("CDN.test. A 10.0.0.2", "api.test. CNAME cdn.test.", "x.test. A 10.0.0.3")}, "[10.0.0.2]"},
		"unrelated record":  {[]server{zone("x.test. A 10.0.0.3")}, failed},
		"alias loop":        {[]server{zone("api.test. CNAME b.test.", "b.test. CNAME api.test.")}, failed},
		"other name":        {[]server{goodBut(func(_, r *dns.Msg, _ bool) { r.Question[0].Name = "x.test." })}, failed},
		"other type":        {[]server{goodBut(func(_, r *dns.Msg, _ bool) { r.Question[0].Qtype = dns.TypeMX })}, failed},
		"no question":       {[]server{goodBut(func(_, r *dns.Msg, _ bool) { r.Question = nil })}, failed},
		"next server":       {[]server{rcode(dns.RcodeServerFailure), good}, both},
		"NXDOMAIN is final": {[]server{rcode(dns.RcodeNameError), good}, failed},
		"truncated": {[]server{goodBut(func(_, r *dns.Msg, tcp bool) {
			if !tcp {
				r.Truncated, r.Answer = true, nil
			}
		})}, both},
		"EDNS is offered": {[]server{goodBut(func(q, r *dns.Msg, _ bool) {
			if q.IsEdns0() == nil {
				r.Answer = nil
			}
		})}, both},
		"EDNS is not understood": {[]server{goodBut(func(q, r *dns.Msg, _ bool) {
			if q.IsEdns0() != nil {
				r.Rcode = dns.RcodeFormatError
			}
		})}, both},
		"AAAA fails": {[]server{goodBut(func(q, r *dns.Msg, _ bool) {
			if q.Question[0].Qtype == dns.TypeAAAA {
				r.Rcode = dns.RcodeServerFailure
			}
		})}, "[10.0.0.1]"},
	} {
		t.Run(name, func(t *testing.T) {
			n := names{timeout: time.Minute}
			for _, s := range c.servers {
				n.servers = append(n.servers, upstreamDNS(t, s))
			}
			addrs, err := n.lookup(t.Context(), "api.test")
			slices.SortFunc(addrs, netip.Addr.Compare)
			if got := fmt.Sprint(addrs); got != c.want {
				t.Errorf("got %s (%v), want %s", got, err, c.want)
			}
			if c.want == failed {
				wantCode(t, err, refusal.DNSFailed)
			}
		})
	}
}

func TestSilentServerIsPassedOver(t *testing.T) {
	silent, tcp := listenBoth(t, "127.0.0.1")
	defer silent.Close()
	defer tcp.Close()
	n := names{timeout: 500 * time.Millisecond, servers: []netip.AddrPort{
		netip.MustParseAddrPort(tcp.Addr().String()), upstreamDNS(t, zone("api.test. A 10.0.0.1")),
	}}
	if addrs, err := n.lookup(t.Context(), "api.test"); len(addrs) != 1 {
		t.Fatal(addrs, err)
	}
}

func tempFile(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestConfigComesBeforeTheHostsFileAndThatBeforeDNS(t *testing.T) {
	server := upstreamDNS(t, zone("a.test. A 10.0.0.3", "b.test. A 10.0.0.3", "c.test. A 10.0.0.3"))
	f := newFixture(t, Options{}, "{upstream: {dns: [%q], hosts: {a.test: 10.0.0.1}}, routes: [{host: a.test}]}", server)
	f.dialer.names.hostsFile = tempFile(t, "junk\n10.0.0.2 a.test\tB.test. # c.test\n")
	for host, want := range map[string]string{"a.test": "10.0.0.1", "b.test": "10.0.0.2", "c.test": "10.0.0.3", "10.0.0.4": "10.0.0.4"} {
		if addrs, err := f.dialer.names.lookup(t.Context(), host); fmt.Sprint(addrs) != "["+want+"]" {
			t.Errorf("%s: got %v, %v; want %s", host, addrs, err, want)
		}
	}
}

func TestResolvConfGivesItsServersInOrder(t *testing.T) {
	n := names{resolvConf: tempFile(t, "search corp.test\nnameserver 10.0.0.53\nnameserver junk\nnameserver fd12::53\n")}
	if got := fmt.Sprint(n.systemServers()); got != "[10.0.0.53:53 [fd12::53]:53]" {
		t.Error(got)
	}
}
