package resolver

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync"
	"syscall"
	"testing"

	"github.com/miekg/dns"
	"go.uber.org/goleak"

	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/rules"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var loopback = netip.MustParseAddr("127.0.0.1")

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func wantCode(t *testing.T, err error, want refusal.Code) {
	t.Helper()
	if refusal.CodeOf(err) != want || want == "" && err != nil {
		t.Fatalf("got error %#v, want code %q", err, want)
	}
}

type fixture struct {
	*Pool
	policy *rules.Policy
}

// newFixture builds a pool that sees neither the machine's resolver nor its hosts file.
func newFixture(t *testing.T, opts Options, config string, args ...any) fixture {
	t.Helper()
	policy := must(rules.Parse(fmt.Appendf(nil, config, args...), t.TempDir()))
	opts.Upstream = policy.Settings().Upstream
	pool := must(NewPool(opts))
	pool.dialer.names.hostsFile, pool.dialer.names.resolvConf = "", ""
	t.Cleanup(pool.Close)
	return fixture{pool, policy}
}

func (f fixture) grant(url string) *rules.Grant {
	return must(f.policy.DecideURL(loopback, "GET", url))
}

// recorder stands in for the socket. It opens none.
type recorder struct {
	mu     sync.Mutex
	dialed []string
}

func (r *recorder) dial(_ context.Context, to netip.AddrPort) (net.Conn, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.dialed = append(r.dialed, to.Addr().String())
	return nil, syscall.ECONNREFUSED
}

func (r *recorder) take() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	dialed := slices.Clone(r.dialed)
	r.dialed = nil
	return dialed
}

// listenBoth binds one port for UDP and TCP.
func listenBoth(t *testing.T, host string) (net.PacketConn, net.Listener) {
	t.Helper()
	for range 20 {
		tcp := must(net.Listen("tcp", net.JoinHostPort(host, "0")))
		if udp, err := net.ListenPacket("udp", tcp.Addr().String()); err == nil {
			return udp, tcp
		}
		_ = tcp.Close()
	}
	t.Fatal("no port is free for both UDP and TCP")
	return nil, nil
}

// upstreamDNS runs a loopback server whose replies are filled in by edit.
func upstreamDNS(t *testing.T, edit func(query, reply *dns.Msg, overTCP bool)) netip.AddrPort {
	t.Helper()
	udp, tcp := listenBoth(t, "127.0.0.1")
	for _, server := range []*dns.Server{{PacketConn: udp}, {Listener: tcp}} {
		started := make(chan struct{})
		server.NotifyStartedFunc = func() { close(started) }
		server.Handler = dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) {
			reply := new(dns.Msg).SetReply(query)
			edit(query, reply, w.LocalAddr().Network() == "tcp")
			_ = w.WriteMsg(reply)
		})
		go func() { _ = server.ActivateAndServe() }()
		<-started
		t.Cleanup(func() { _ = server.Shutdown() })
	}
	return netip.MustParseAddrPort(tcp.Addr().String())
}

// zone answers every query with all the records.
func zone(records ...string) func(_, reply *dns.Msg, _ bool) {
	return func(_, reply *dns.Msg, _ bool) {
		for _, record := range records {
			reply.Answer = append(reply.Answer, must(dns.NewRR(record)))
		}
	}
}
