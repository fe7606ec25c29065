package http1

import (
	"bufio"
	"context"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/internal/socket"
	"github.com/postern-proxy/postern/internal/testenv"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	get     = "GET / HTTP/1.1\r\nHost: a\r\n\r\n"
	post    = "POST / HTTP/1.1\r\nHost: a\r\n"
	chunked = "Transfer-Encoding: chunked\r\n"
	okHead  = "HTTP/1.1 200 OK\r\n"
	okEmpty = okHead + "Content-Length: 0\r\n\r\n"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t testing.TB, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("got %#v, want %#v", got, want)
	}
}

// peer is the end of a connection that a test plays by hand.
type peer struct {
	t testing.TB
	net.Conn
	r *bufio.Reader
}

func newPeer(t testing.TB, conn net.Conn) *peer {
	t.Cleanup(func() { _ = socket.Of(conn).Close() })
	must(t, conn.SetDeadline(time.Now().Add(time.Hour)))
	return &peer{t, conn, bufio.NewReader(conn)}
}

func (p *peer) send(s string) {
	p.t.Helper()
	_, err := io.WriteString(p, s)
	must(p.t, err)
}

func (p *peer) expect(want string) {
	p.t.Helper()
	got := make([]byte, len(want))
	n, _ := io.ReadFull(p.r, got)
	equal(p.t, string(got[:n]), want)
}

func (p *peer) rest() (string, error) {
	rest, err := io.ReadAll(p.r)
	return string(rest), err
}

func (p *peer) expectLast(want string) {
	p.t.Helper()
	got, err := p.rest()
	must(p.t, err)
	equal(p.t, got, want)
}

func tcpPair(t testing.TB) (near, far net.Conn) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer l.Close()
	near, err = net.Dial("tcp", l.Addr().String())
	must(t, err)
	far, err = l.Accept()
	must(t, err)
	t.Cleanup(func() { _, _ = near.Close(), far.Close() })
	return socket.Wrap(near), socket.Wrap(far)
}

// tlsPair leaves the server's session ticket unread.
func tlsPair(t testing.TB) (client, server net.Conn) {
	ca := testenv.NewCA(t)
	near, far := tcpPair(t)
	c := tls.Client(near, &tls.Config{RootCAs: ca.Pool, ServerName: "a.example", ClientSessionCache: tls.NewLRUClientSessionCache(1)})
	// Asking for a certificate makes the server send its ticket after the handshake.
	s := tls.Server(far, &tls.Config{Certificates: []tls.Certificate{ca.Leaf("a.example")}, ClientAuth: tls.RequestClientCert})
	done := make(chan error)
	go func() { done <- s.Handshake() }()
	must(t, c.Handshake())
	must(t, <-done)
	return c, s
}

func pipePair(testing.TB) (near, far net.Conn) { return net.Pipe() }

type pair func(testing.TB) (near, far net.Conn)

func serveOn(ctx context.Context, t testing.TB, connect pair, s Server) *peer {
	near, far := connect(t)
	done := make(chan struct{})
	go func() { defer close(done); s.Serve(ctx, far) }()
	t.Cleanup(func() { <-done })
	return newPeer(t, near)
}

func serve(t testing.TB, h http.HandlerFunc) *peer {
	return serveOn(t.Context(), t, tcpPair, Server{Handler: h, Refuse: refuseWithCode})
}

func refuseWithCode(w http.ResponseWriter, err *refusal.Error) {
	w.WriteHeader(err.Code.Status())
	_, _ = io.WriteString(w, string(err.Code))
}

func echo(w http.ResponseWriter, r *http.Request) { _, _ = io.Copy(w, r.Body) }

// padded returns a head of exactly size bytes.
func padded(start string, size int) string {
	return start + "X: " + strings.Repeat("x", size-len(start)-len("X: \r\n\r\n")) + "\r\n\r\n"
}
