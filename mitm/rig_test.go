package mitm

import (
	"bufio"
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"path/filepath"
	"testing"
	"time"

	"github.com/postern-proxy/postern/certs"
	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/rules"
)

const (
	host     = "api.example.com"
	get      = "GET / HTTP/1.1\r\nHost: " + host + "\r\n\r\n"
	patience = 30 * time.Second
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// A rig is a Server with a real CA, and its own Handler.
type rig struct {
	*Server
	t       *testing.T
	caFile  string
	roots   *x509.CertPool
	call    http.HandlerFunc
	stray   error // Admit's answer
	arrived chan rules.Arrival
	dropped chan *refusal.Error
}

func newRig(t *testing.T) *rig {
	t.Helper()
	dir := t.TempDir()
	ca := must(certs.Open(certs.Options{Dir: dir}))
	r := &rig{
		t: t, caFile: filepath.Join(dir, "ca.pem"), roots: x509.NewCertPool(),
		call:    func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.Proto, " ", r.RequestURI) },
		arrived: make(chan rules.Arrival, 1024), dropped: make(chan *refusal.Error, 16),
	}
	r.roots.AppendCertsFromPEM(ca.RootPEM())
	r.Server = NewServer(r, ca)
	t.Cleanup(func() {
		_ = r.Shutdown(t.Context())
		ca.Close()
	})
	return r
}

func (r *rig) ServeCall(w http.ResponseWriter, req *http.Request, from *rules.Arrival) {
	r.arrived <- *from
	r.call(w, req)
}

func (r *rig) Refuse(w http.ResponseWriter, _ *rules.Arrival, err error) {
	w.WriteHeader(refusal.CodeOf(err).Status())
}

func (r *rig) Admit(*rules.Arrival) error                   { return r.stray }
func (r *rig) Dropped(_ *rules.Arrival, err *refusal.Error) { r.dropped <- err }

func (r *rig) serve(how func(net.Listener) error, l net.Listener) string {
	done := make(chan error)
	go func() { done <- how(l) }()
	r.t.Cleanup(func() {
		r.startDrain()
		if err := <-done; err != nil {
			r.t.Errorf("serving ended with %v", err)
		}
	})
	return l.Addr().String()
}

func loopback() net.Listener       { return must(net.Listen("tcp", "127.0.0.1:0")) }
func (r *rig) proxy() string       { return r.serve(r.ServeProxy, loopback()) }
func (r *rig) transparent() string { return r.serve(r.ServeTransparent, loopback()) }

func (r *rig) dial(addr string) net.Conn {
	c := must(net.Dial("tcp", addr))
	_ = c.SetDeadline(time.Now().Add(patience))
	r.t.Cleanup(func() { _ = c.Close() })
	return c
}

func connect(target string) string {
	return "CONNECT " + target + " HTTP/1.1\r\nHost: " + target + "\r\n\r\n"
}

func (r *rig) tunnel(addr, target string) net.Conn {
	r.t.Helper()
	c := r.dial(addr)
	must(io.WriteString(c, connect(target)))
	if answer := must(http.ReadResponse(bufio.NewReader(c), nil)); answer.StatusCode != http.StatusOK { // it is the tunnel
		r.t.Fatalf("CONNECT %s: %s", target, answer.Status)
	}
	return c
}

func (r *rig) secure(c net.Conn, name string) *tls.Conn {
	return tls.Client(c, &tls.Config{RootCAs: r.roots, ServerName: name})
}

func (r *rig) client(proxy string, h2 bool) *http.Client {
	transport := &http.Transport{Proxy: http.ProxyURL(&url.URL{Host: proxy}), TLSClientConfig: &tls.Config{RootCAs: r.roots}, ForceAttemptHTTP2: h2}
	r.t.Cleanup(transport.CloseIdleConnections)
	return &http.Client{Transport: transport, Timeout: patience}
}

// exchange sends one request and returns the status and the body.
func exchange(c net.Conn, request string) string {
	must(io.WriteString(c, request))
	return summary(http.ReadResponse(bufio.NewReader(c), nil)) // summary does
}

func summary(answer *http.Response, err error) string {
	if err != nil {
		return "error: " + err.Error()
	}
	defer answer.Body.Close()
	body, err := io.ReadAll(answer.Body)
	if err != nil {
		return "error: " + err.Error()
	}
	return fmt.Sprint(answer.StatusCode, " ", string(body))
}

func want[T comparable](t *testing.T, got, wanted T) {
	t.Helper()
	if got != wanted {
		t.Errorf("got %+v, want %+v", got, wanted)
	}
}

func (r *rig) awaitOpen(n int) {
	r.t.Helper()
	ctx, cancel := context.WithTimeout(r.t.Context(), patience)
	defer cancel()
	for r.Open() != n {
		if ctx.Err() != nil {
			r.t.Fatalf("%d connections are open, want %d", r.Open(), n)
		}
		time.Sleep(time.Millisecond)
	}
}
