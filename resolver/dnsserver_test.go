package resolver

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/postern-proxy/postern/internal/testenv"
)

func allowAPI(source netip.Addr, name string) bool {
	return source.IsValid() && !source.Is4In6() && strings.EqualFold(name, "api.test")
}

// serveDNS returns the server's port.
func serveDNS(t *testing.T, udp net.PacketConn, tcp net.Listener, answer ...netip.Addr) string {
	done := make(chan error)
	ctx, stop := context.WithCancel(t.Context())
	go func() { done <- (&DNSServer{Allow: allowAPI, Answer: answer}).Serve(ctx, udp, tcp) }()
	t.Cleanup(func() {
		stop()
		if err := <-done; err != nil {
			t.Error(err)
		}
	})
	return portOf(tcp)
}

// wantAnswer asks by UDP and by TCP. The sockets are connected, so a reply from another address is never seen.
func wantAnswer(t *testing.T, server, name string, qtype uint16, want string) {
	t.Helper()
	for _, network := range []string{"tcp", "udp"} {
		client := dns.Client{Net: network, Timeout: 10 * time.Second}
		reply, _, err := client.Exchange(new(dns.Msg).SetQuestion(name, qtype), server)
		if err != nil {
			t.Fatalf("%s to %s: %v", network, server, err)
		}
		got := dns.RcodeToString[reply.Rcode]
		for _, record := range reply.Answer {
			got += " " + record.Header().Name + " " + dns.Field(record, 1)
		}
		if got != want || reply.Question[0].Name != name || !reply.RecursionAvailable {
			t.Errorf("%s %s by %s: got %q, want %q", name, dns.TypeToString[qtype], network, got, want)
		}
	}
}

func TestOnlyAllowedNamesResolve(t *testing.T) {
	udp, tcp := listenBoth(t, "127.0.0.1")
	server := "127.0.0.1:" + serveDNS(t, udp, tcp)
	wantAnswer(t, server, "aPi.TesT.", dns.TypeA, "NOERROR aPi.TesT. 127.0.0.1")
	for _, qtype := range []uint16{dns.TypeAAAA, dns.TypeHTTPS, dns.TypeSRV, dns.TypeTXT, dns.TypeANY} {
		wantAnswer(t, server, "api.test.", qtype, "NOERROR")
	}
	for _, name := range []string{"api.test.svc.cluster.local.", `api\.test.`, "."} {
		wantAnswer(t, server, name, dns.TypeA, "NXDOMAIN")
	}
}

func TestConfiguredAnswerReplacesTheLocalAddress(t *testing.T) {
	udp, tcp := listenBoth(t, "127.0.0.1")
	server := "127.0.0.1:" + serveDNS(t, udp, tcp, netip.MustParseAddr("10.0.0.1"), netip.MustParseAddr("fd12::1"))
	wantAnswer(t, server, "api.test.", dns.TypeA, "NOERROR api.test. 10.0.0.1")
	wantAnswer(t, server, "api.test.", dns.TypeAAAA, "NOERROR api.test. fd12::1")
}

func TestWildcardSocketAnswersWithAndFromTheAddressAsked(t *testing.T) {
	nft := testenv.Program(t, "nft")
	if !testenv.InNamespace(t) {
		return
	}
	serveDNS(t, must(net.ListenPacket("udp", ":5301")), must(net.Listen("tcp", ":5301")))
	serveDNS(t, must(net.ListenPacket("udp4", ":5302")), must(net.Listen("tcp4", ":5302")))
	wantAnswer(t, "127.0.0.7:5301", "api.test.", dns.TypeA, "NOERROR api.test. 127.0.0.7")
	wantAnswer(t, "127.0.0.7:5301", "api.test.", dns.TypeAAAA, "NOERROR")
	wantAnswer(t, "127.0.0.8:5302", "api.test.", dns.TypeA, "NOERROR api.test. 127.0.0.8")
	wantAnswer(t, "[::1]:5301", "api.test.", dns.TypeAAAA, "NOERROR api.test. ::1")
	wantAnswer(t, "[::1]:5301", "api.test.", dns.TypeA, "NOERROR")

	redirect := exec.Command(nft, "-f", "-")
	redirect.Stdin = strings.NewReader(`table inet test {
		chain out {
			type nat hook output priority -100
			meta l4proto {tcp, udp} th dport 53 redirect to :5301
		}
	}
	`)
	if out, err := redirect.CombinedOutput(); err != nil {
		t.Fatalf("nft: %v: %s", err, out)
	}
	wantAnswer(t, "127.0.0.9:53", "api.test.", dns.TypeA, "NOERROR api.test. 127.0.0.1")
}

func TestOddQueriesGetNoAddress(t *testing.T) {
	const silence = -1
	for i, c := range []struct {
		edit  func(*dns.Msg, *DNSServer)
		rcode int
	}{
		{func(m *dns.Msg, _ *DNSServer) { m.SetEdns0(4096, true) }, dns.RcodeSuccess},
		{func(m *dns.Msg, _ *DNSServer) { m.SetEdns0(4096, true).IsEdns0().SetVersion(1) }, dns.RcodeBadVers},
		{func(m *dns.Msg, _ *DNSServer) { m.Response = true }, silence},
		{func(m *dns.Msg, _ *DNSServer) { m.Question = nil }, dns.RcodeFormatError},
		{func(m *dns.Msg, _ *DNSServer) { m.Question = append(m.Question, m.Question...) }, dns.RcodeFormatError},
		{func(m *dns.Msg, _ *DNSServer) { m.Opcode = dns.OpcodeUpdate }, dns.RcodeNotImplemented},
		{func(m *dns.Msg, _ *DNSServer) { m.Question[0].Qclass = dns.ClassCHAOS }, dns.RcodeRefused},
		{func(_ *dns.Msg, s *DNSServer) { s.Allow = nil }, dns.RcodeNameError},
	} {
		query, server := new(dns.Msg).SetQuestion("api.test.", dns.TypeA), &DNSServer{Allow: allowAPI}
		c.edit(query, server)
		var reply dns.Msg
		if reply.Unpack(server.respond(must(query.Pack()), loopback, loopback, dns.MinMsgSize)) != nil {
			reply.Rcode = silence
		}
		if reply.Rcode != c.rcode || len(reply.Answer) > 0 != (c.rcode == dns.RcodeSuccess) {
			t.Errorf("case %d: got %v", i, &reply)
		}
	}
}

func TestDamagedQueriesGetShortRepliesOrNone(t *testing.T) {
	random, server := rand.New(rand.NewPCG(3, 4)), DNSServer{Allow: allowAPI}
	for range 5000 {
		packet := must(new(dns.Msg).SetQuestion("api.test.", dns.TypeA).SetEdns0(4096, false).Pack())
		packet[random.IntN(len(packet))] = byte(random.Uint32())
		packet = packet[:len(packet)-random.IntN(2)*random.IntN(len(packet))]
		if reply := server.respond(packet, loopback, loopback, dns.MinMsgSize); len(reply) > dns.MinMsgSize {
			t.Fatalf("%x got %d bytes", packet, len(reply))
		}
	}
}

func TestOneSourceCannotHoldEveryDNSConnection(t *testing.T) {
	udp, tcp := listenBoth(t, "127.0.0.1")
	server := "127.0.0.1:" + serveDNS(t, udp, tcp)
	client := dns.Client{Net: "tcp", Timeout: 10 * time.Second}
	for i := range maxDNSConnsPerSource + 1 {
		conn := must(client.Dial(server))
		defer conn.Close()
		_, _, err := client.ExchangeWithConn(new(dns.Msg).SetQuestion("api.test.", dns.TypeA), conn)
		if err == nil != (i < maxDNSConnsPerSource) {
			t.Fatalf("connection %d: %v", i, err)
		}
	}

	slots, source := connSlots{bySource: map[netip.Addr]int{}}, loopback
	for slots.take(source) && slots.total <= maxDNSConns {
		source = source.Next()
	}
	slots.free(loopback)
	if got := fmt.Sprint(slots.take(source), slots.take(source)); got != "true false" || slots.total != maxDNSConns {
		t.Errorf("with one slot freed: %s, and %d in use", got, slots.total)
	}
}

func TestTunnelsHostHasItsOwnAddressAndNoOther(t *testing.T) {
	own, usual := netip.MustParseAddr("198.18.0.7"), netip.MustParseAddr("::1")
	server := DNSServer{Tunnel: func(name string) (netip.Addr, bool) { return own, name == "git.test" }}
	for asked, want := range map[dns.Question]string{
		{Name: "git.test.", Qtype: dns.TypeA}:    own.String(),
		{Name: "git.test.", Qtype: dns.TypeAAAA}: "",
		{Name: "api.test.", Qtype: dns.TypeAAAA}: usual.String(),
	} {
		got := ""
		for _, record := range server.records(asked, usual) {
			got += dns.Field(record, 1)
		}
		if got != want {
			t.Errorf("%v: got %q, want %q", asked, got, want)
		}
	}
}
