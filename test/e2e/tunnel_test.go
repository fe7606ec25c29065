package e2e

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/iotest"
	"time"

	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/test/rig"
)

const (
	rawName  = "raw.example.com"
	greeting = "220 ready\r\n"
)

// listenRaw serves each connection to a loopback port, and returns the port.
func listenRaw(t *testing.T, serve func(*net.TCPConn)) int {
	t.Helper()
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	rig.Check(t, err)
	t.Cleanup(func() { listener.Close() })
	go func() {
		for {
			conn, err := listener.AcceptTCP()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				serve(conn)
			}()
		}
	}()
	return listener.Addr().(*net.TCPAddr).Port
}

// rawOrigin returns the host:port of a server that is not HTTP.
func rawOrigin(t *testing.T, lab *rig.Lab, serve func(*net.TCPConn)) string {
	t.Helper()
	lab.DNS.Set(rawName, "127.0.0.1")
	return fmt.Sprint(rawName, ":", listenRaw(t, serve))
}

func tunnelRoute(host, limits string) string {
	return fmt.Sprintf("  - {host: %q, tunnel: true, addresses: [127.0.0.1/32], limits: {%s}}\n", host, limits)
}

func greetAndEcho(conn *net.TCPConn) {
	_, _ = io.WriteString(conn, greeting)
	_, _ = io.Copy(conn, conn)
}

func dialLocal(t *testing.T, address string) *net.TCPConn {
	t.Helper()
	conn, err := net.Dial("tcp", address)
	rig.Check(t, err)
	t.Cleanup(func() { conn.Close() })
	rig.Check(t, conn.SetDeadline(time.Now().Add(rig.Patience)))
	return conn.(*net.TCPConn)
}

// askTunnel sends a CONNECT with early bytes behind it, and reads no further than the answer's head.
func askTunnel(t *testing.T, proxy *rig.Proxy, host, early string) (*net.TCPConn, *http.Response) {
	t.Helper()
	conn := dialLocal(t, proxy.Address)
	fmt.Fprintf(conn, "CONNECT %s HTTP/1.1\r\nHost: %[1]s\r\n\r\n%s", host, early)
	response, err := http.ReadResponse(bufio.NewReader(iotest.OneByteReader(conn)), nil)
	rig.Check(t, err)
	return conn, response
}

func openTunnel(t *testing.T, proxy *rig.Proxy, host string) *net.TCPConn {
	t.Helper()
	conn, response := askTunnel(t, proxy, host, "")
	rig.Equal(t, "the answer to CONNECT", response.Status, "200 Connection established")
	return conn
}

func wantTunnelRefusal(t *testing.T, proxy *rig.Proxy, host string, code refusal.Code) {
	t.Helper()
	_, response := askTunnel(t, proxy, host, "")
	if response.StatusCode == http.StatusOK {
		t.Fatalf("a tunnel to %s opened, want %s", host, code)
	}
	wantIn(t, rig.Finish(t, response).WantRefusal(code).Text, string(code))
}

func wantReset(t *testing.T, conn net.Conn) {
	t.Helper()
	if _, err := io.ReadAll(conn); !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("the tunnel ended with %v, want a reset", err)
	}
}

func wantRest(t *testing.T, conn net.Conn, want string) {
	t.Helper()
	got, err := io.ReadAll(conn)
	rig.Check(t, err)
	rig.Equal(t, "the rest of the stream", string(got), want)
}

// pinnedGet calls an origin as a client that accepts no issuer but the origin's own.
func pinnedGet(lab *rig.Lab, conn net.Conn, name string) (string, error) {
	secure := tls.Client(conn, &tls.Config{RootCAs: lab.CA.Pool, ServerName: name})
	defer conn.Close() // a close_notify could reach the origin unread, which would then reset
	fmt.Fprintf(secure, "GET / HTTP/1.0\r\nHost: %s\r\n\r\n", name)
	answer, err := io.ReadAll(secure)
	_, body, _ := strings.Cut(string(answer), "\r\n\r\n")
	return body, err
}

func TestPinningClientWorksThroughATunnelAndNeighboursAreStillIntercepted(t *testing.T) {
	lab := parallelLab(t)
	pinned := lab.Origin("pinned.example.com", nil)
	neighbour := strings.Replace(pinned.Host, pinned.Name, apiName, 1)
	lab.Transparent = strings.Replace(pinned.Host, pinned.Name, "127.0.0.2", 1)
	proxy := lab.Start(routes(tunnelRoute(pinned.Host, ""), "  - host: "+neighbour+"\n"))
	for i, conn := range []net.Conn{openTunnel(t, proxy, pinned.Host), dialLocal(t, lab.Transparent)} {
		body, err := pinnedGet(lab, conn, pinned.Name)
		rig.Check(t, err)
		rig.Equal(t, "the body", body, "ok")
		line := proxy.Lines(i + 1)[i]
		rig.Equal(t, "the line", fmt.Sprint(line.Method, line.Status, line.Host, line.Refusal), fmt.Sprint("TUNNEL", 200, pinned.Name, ""))
	}
	rig.Equal(t, "connections, as none is pooled", pinned.Connections(), 2)
	for _, client := range []*rig.Client{proxy.Client(rig.HTTP2), proxy.SteeredClient(rig.HTTP2)} {
		client.Get("https://" + neighbour).WantRefusal(refusal.DNSFailed)
	}
}

func TestTunnelPassesOnNoHelloForAnotherHost(t *testing.T) {
	lab := parallelLab(t)
	received := make(chan []byte, 1)
	host := rawOrigin(t, lab, func(conn *net.TCPConn) {
		all, _ := io.ReadAll(conn)
		received <- all
	})
	proxy := lab.Start(routes(tunnelRoute(host, "")))
	own, other := clientHello(rawName), clientHello(apiName)
	const warning = "\x15\x03\x01\x00\x02\x01\x5a"
	for i, c := range []struct {
		sent string
		code refusal.Code
	}{
		{own + "more", ""},
		{inSmallRecords(own), ""},
		{clientHello(""), ""},
		{other, refusal.HostMismatch},
		{inSmallRecords(other), refusal.HostMismatch},
		{warning + other, refusal.HostMismatch},
		{"\x16\x03\x01\x00\x04\x01\x00\x00\x00", refusal.RequestMalformed},
	} {
		conn := openTunnel(t, proxy, host)
		_, _ = io.WriteString(conn, c.sent)
		if c.code == "" {
			_ = conn.CloseWrite()
			rig.Equal(t, "what the origin got", string(<-received), c.sent)
		} else {
			wantReset(t, conn)
			rig.Equal(t, "what the origin got", string(<-received), "")
		}
		rig.Equal(t, "the refusal", proxy.Lines(i + 1)[i].Refusal, string(c.code))
	}
}

func clientHello(name string) string {
	client, server := net.Pipe()
	defer server.Close()
	go tls.Client(client, &tls.Config{ServerName: name, InsecureSkipVerify: true}).Handshake() //nolint:errcheck // nobody answers
	hello := make([]byte, 16<<10)
	n, _ := server.Read(hello)
	return string(hello[:n])
}

func inSmallRecords(record string) string {
	var split bytes.Buffer
	for piece := range slices.Chunk([]byte(record[5:]), 7) {
		split.Write(append([]byte{0x16, 3, 1, 0, byte(len(piece))}, piece...))
	}
	return split.String()
}

func TestServerSpeaksFirstAndEitherSideMayHalfClose(t *testing.T) {
	lab := parallelLab(t)
	late := make(chan string, 1)
	echo, mute := rawOrigin(t, lab, greetAndEcho), rawOrigin(t, lab, func(conn *net.TCPConn) {
		_ = conn.CloseWrite()
		all, _ := io.ReadAll(conn)
		late <- string(all)
	})
	proxy := lab.Start(routes(tunnelRoute(echo, ""), tunnelRoute(mute, "")))

	conn := openTunnel(t, proxy, echo)
	expect(t, conn, greeting)
	_, _ = io.WriteString(conn, "hello")
	_ = conn.CloseWrite()
	wantRest(t, conn, "hello")
	line := proxy.Lines(1)[0]
	rig.Equal(t, "the bytes logged", [2]int{line.RequestBytes, line.ResponseBytes}, [2]int{5, len(greeting) + 5})

	conn, _ = askTunnel(t, proxy, mute, "early, ")
	wantRest(t, conn, "")
	_, _ = io.WriteString(conn, "late")
	conn.Close()
	rig.Equal(t, "what the origin got", <-late, "early, late")
	proxy.Stop()
	rig.Equal(t, "log lines", len(proxy.Lines(2)), 2)
}

func TestTunnelThatCannotOpenIsRefusedAtTheConnect(t *testing.T) {
	lab := parallelLab(t)
	open, unopened := rawOrigin(t, lab, greetAndEcho), rawOrigin(t, lab, greetAndEcho)
	// The port is the test's own, but nothing listens on it at this address.
	lab.DNS.Set("down.example.com", "127.0.0.3")
	down := strings.Replace(open, "raw.", "down.", 1)
	proxy := lab.Start(routes(tunnelRoute(open, ""), tunnelRoute("gone.example.com:22", ""),
		"  - {host: '"+unopened+"', tunnel: true}\n", "  - {host: '"+down+"', tunnel: true, addresses: [127.0.0.3/32]}\n"))
	wantTunnelRefusal(t, proxy, unopened, refusal.AddressNotPublic)
	wantTunnelRefusal(t, proxy, "gone.example.com:22", refusal.DNSFailed)
	wantTunnelRefusal(t, proxy, down, refusal.OriginUnreachable)
	expect(t, openTunnel(t, proxy, open), greeting)
}

func TestTunnelIsOnlyForSandboxesThatHaveItsRoute(t *testing.T) {
	lab := parallelLab(t)
	mine, theirs := rawOrigin(t, lab, greetAndEcho), rawOrigin(t, lab, greetAndEcho)
	proxy := lab.Start(routes(strings.Replace(tunnelRoute(mine, ""), "{", "{name: mine, ", 1), tunnelRoute(theirs, "")) +
		"sandboxes: [{name: job, from: [127.0.0.1/32], routes: [mine]}]\n")
	wantTunnelRefusal(t, proxy, theirs, refusal.HostNotAllowed)
	expect(t, openTunnel(t, proxy, mine), greeting)
}

func TestTunnelPastALimitIsResetAtBothEnds(t *testing.T) {
	for limit, code := range map[string]refusal.Code{
		"request: 1KiB": refusal.RequestTooLarge, "response: 1KiB": refusal.ResponseTooLarge,
		"timeout: 2s": refusal.DeadlineExceeded, "idle: 2s, timeout: 1h": refusal.DeadlineExceeded,
	} {
		t.Run(limit, func(t *testing.T) {
			lab := parallelLab(t)
			ended := make(chan error, 1)
			host := rawOrigin(t, lab, func(conn *net.TCPConn) {
				_, err := io.Copy(conn, iotest.HalfReader(conn))
				ended <- err
			})
			proxy := lab.Start(routes(tunnelRoute(host, limit)))
			conn, allowed := openTunnel(t, proxy, host), strings.Repeat("x", 1024)
			_, _ = io.WriteString(conn, allowed)
			expect(t, conn, allowed)
			_, _ = io.WriteString(conn, "x")
			wantReset(t, conn)
			rig.Equal(t, "the origin was reset", errors.Is(<-ended, syscall.ECONNRESET), true)
			rig.Equal(t, "the refusal", proxy.Lines(1)[0].Refusal, string(code))
		})
	}
}

func TestOriginsResetReachesTheSandbox(t *testing.T) {
	lab := parallelLab(t)
	host := rawOrigin(t, lab, func(conn *net.TCPConn) {
		_, _ = conn.Read(make([]byte, 1))
		_ = conn.SetLinger(0)
	})
	proxy := lab.Start(routes(tunnelRoute(host, "")))
	conn := openTunnel(t, proxy, host)
	_, _ = io.WriteString(conn, "x")
	wantReset(t, conn)
	rig.Equal(t, "the refusal", proxy.Lines(1)[0].Refusal, string(refusal.OriginBrokeOff))
}

func TestOpenTunnelFinishesDuringShutdown(t *testing.T) {
	lab := parallelLab(t)
	host := rawOrigin(t, lab, greetAndEcho)
	proxy := lab.Start(routes(tunnelRoute(host, "")))
	conn := openTunnel(t, proxy, host)
	proxy.Signal(syscall.SIGTERM)
	rig.Eventually(t, "the drain", func() bool { return strings.Contains(proxy.Page("/readyz"), "not") })
	_, _ = io.WriteString(conn, "bye")
	_ = conn.CloseWrite()
	wantRest(t, conn, greeting+"bye")
	rig.Equal(t, "the exit code", proxy.Wait(), 0)
	rig.Equal(t, "the cause", proxy.Lines(1)[0].Cause, "")
}
