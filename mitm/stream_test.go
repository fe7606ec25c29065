package mitm

import (
	"bufio"
	"crypto/tls"
	"crypto/x509"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/internal/testenv"
	"github.com/postern-proxy/postern/rules"
)

var local = netip.MustParseAddr("127.0.0.1")

func TestHandlerLearnsHowEachCallArrived(t *testing.T) {
	t.Setenv("HTTPS_PROXY", "http://127.0.0.1:1")
	r := newRig(t)
	proxy, transparent := r.proxy(), r.transparent()
	steered := netip.MustParseAddrPort(transparent)
	target := func(authority string, tls bool) rules.Target { return must(rules.ParseTarget(authority, tls)) }
	for _, c := range []struct {
		conn net.Conn
		from rules.Arrival
	}{
		{r.dial(proxy), rules.Arrival{}},
		{r.tunnel(proxy, host+":80"), rules.Arrival{Connect: target(host, false)}},
		{r.secure(r.tunnel(proxy, host+":443"), "A_b.test"), rules.Arrival{TLS: true, Connect: target(host, true), ServerName: "A_b.test"}},
		{r.secure(r.tunnel(proxy, "[2001:db8::1]:443"), "2001:db8::1"), rules.Arrival{TLS: true, Connect: target("[2001:db8::1]", true)}},
		{r.dial(transparent), rules.Arrival{Transparent: true, Destination: steered}},
		{r.secure(r.dial(transparent), host), rules.Arrival{Transparent: true, Destination: steered, TLS: true, ServerName: host}},
		{r.secure(r.dial(transparent), "127.0.0.1"), rules.Arrival{Transparent: true, Destination: steered, TLS: true}},
	} {
		c.from.Source = local
		for range 2 {
			want(t, exchange(c.conn, get), "200 HTTP/1.1 /")
			want(t, <-r.arrived, c.from)
		}
	}
}

func TestOnlyTheOuterConnectOpensATunnel(t *testing.T) {
	r := newRig(t)
	r.call = func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusForbidden) }
	want(t, exchange(r.tunnel(r.proxy(), host+":80"), connect(host+":443")), "403 ")
	want(t, exchange(r.dial(r.transparent()), connect(host+":443")), "403 ")
}

func TestBadConnectIsRefusedAndEndsTheConnection(t *testing.T) {
	r, closed := newRig(t), newRig(t)
	closed.stray = &refusal.Error{Code: refusal.SandboxUnknown}
	want(t, exchange(r.dial(closed.proxy()), connect(host+":443")), "407 ")
	proxy := r.proxy()
	for _, request := range []string{
		connect(host + ":0"), connect("0x7f.1:443"), connect("user@" + host + ":443"), connect("/"), "nonsense\r\n\r\n",
		"CONNECT a.test:443 HTTP/1.1\r\nHost: a.test:443\r\nContent-Length: 1\r\n\r\nx",
	} {
		c := r.dial(proxy)
		answers := bufio.NewReader(c)
		must(io.WriteString(c, request+get))
		want(t, summary(http.ReadResponse(answers, nil)), "400 ") // summary does
		if _, err := answers.ReadByte(); err == nil {
			t.Errorf("%q: what followed was answered", request)
		}
	}
	want(t, len(r.arrived), 0)
}

// An eagerConn sends its CONNECT with the first bytes of the ClientHello, and the rest once that is answered.
type eagerConn struct {
	net.Conn
	early int
}

func (c *eagerConn) Write(p []byte) (int, error) {
	early := min(c.early, len(p))
	if c.early = 0; early > 0 {
		must(c.Conn.Write(append([]byte(connect(host+":443")), p[:early]...)))
		must(io.ReadFull(c.Conn, make([]byte, len("HTTP/1.1 200 Connection established\r\n\r\n"))))
	}
	n, err := c.Conn.Write(p[early:])
	return early + n, err
}

func TestLargeHelloMayComeWithTheConnectAndInPieces(t *testing.T) {
	r := newRig(t)
	proxy := r.proxy()
	padding := slices.Repeat([]string{strings.Repeat("p", 250)}, 20)
	for _, early := range []int{1, 1000, 1 << 20} {
		c := tls.Client(&eagerConn{r.dial(proxy), early}, &tls.Config{RootCAs: r.roots, ServerName: host, NextProtos: append(padding, protoHTTP1)})
		want(t, exchange(c, get), "200 HTTP/1.1 /")
	}
}

func TestCurlIsServedOnEveryProtocol(t *testing.T) {
	r := newRig(t)
	proxy := r.proxy()
	curl := func(args ...string) string {
		out, _ := exec.CommandContext(t.Context(), testenv.Program(t, "curl"), append([]string{"-q", "-s", "--noproxy", "", "-x", proxy}, args...)...).Output()
		return string(out)
	}
	trusting := func(args ...string) string { return curl(append(args, "--cacert", r.caFile, "https://"+host)...) }
	want(t, curl("http://"+host+"/a"), "HTTP/1.1 http://"+host+"/a")
	want(t, trusting("--http1.1", "--tls-max", "1.2"), "HTTP/1.1 /")
	want(t, trusting("--http2"), "HTTP/2.0 /")
	want(t, trusting("--http2", "-X", "OPTIONS", "--request-target", "*"), "HTTP/2.0 *")
	want(t, curl("https://"+host), "")
	want(t, (<-r.dropped).Cause, causeUntrusted)
}

func TestHTTP2HeaderListIsBounded(t *testing.T) {
	r := newRig(t)
	client := r.client(r.proxy(), true)
	for _, size := range []int{60 << 10, 70 << 10} {
		req := must(http.NewRequestWithContext(t.Context(), http.MethodGet, "https://"+host, nil))
		req.Header.Set("Padding", strings.Repeat("a", size))
		want(t, summary(client.Do(req)) == "200 HTTP/2.0 /", size < 64<<10) // summary does
	}
	want(t, len(r.arrived), 1)
}

func TestFailedHandshakeIsExplained(t *testing.T) {
	r := newRig(t)
	addr := r.transparent()
	for cause, edit := range map[string]func(*tls.Config){
		causeUntrusted:   func(c *tls.Config) { c.RootCAs = x509.NewCertPool() },
		"ACME":           func(c *tls.Config) { c.NextProtos = []string{protoHTTP1, protoACME} },
		"neither h2":     func(c *tls.Config) { c.NextProtos = []string{"imap"} },
		"no TLS version": func(c *tls.Config) { c.MinVersion, c.MaxVersion = tls.VersionTLS10, tls.VersionTLS11 },
		"not a valid":    func(c *tls.Config) { c.ServerName = "*.example.com" },
	} {
		config := &tls.Config{RootCAs: r.roots, ServerName: host}
		edit(config)
		if tls.Client(r.dial(addr), config).HandshakeContext(t.Context()) == nil {
			t.Fatalf("%s: the handshake succeeded", cause)
		}
		if got := (<-r.dropped).Cause; !strings.Contains(got, cause) {
			t.Errorf("cause %q, want %q", got, cause)
		}
	}
	r.awaitOpen(0)
	silent := r.dial(addr)
	r.awaitOpen(1)
	_ = silent.Close()
	r.awaitOpen(0)
	want(t, len(r.dropped), 0)
}

func TestTenSecondsCoverFirstByteAndHandshakeButNoMore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		pipe := func() net.Conn {
			client, server := net.Pipe()
			t.Cleanup(func() { _ = client.Close() })
			r.start(server, false)
			return client
		}
		_, slow, prompt := pipe(), pipe(), r.secure(pipe(), host)
		time.Sleep(9 * time.Second)
		must(slow.Write([]byte{tlsHandshakeRecord}))
		want(t, prompt.HandshakeContext(t.Context()), nil)
		want(t, r.Open(), 3)
		time.Sleep(2 * time.Second)
		want(t, r.Open(), 1)
		want(t, (<-r.dropped).Code, refusal.DeadlineExceeded)
		want(t, (<-r.dropped).Code, refusal.DeadlineExceeded)
		want(t, exchange(prompt, get), "200 HTTP/1.1 /")
	})
}
