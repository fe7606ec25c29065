package rig

import (
	"crypto/tls"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
)

// Origin is a server that remembers what it was sent.
type Origin struct {
	Name string
	Host string // Name and port
	URL  string // with no final slash

	server      *httptest.Server
	connections atomic.Int64
	mu          sync.Mutex
	requests    []Received
}

// Received is the head of a request as an origin got it. The body is the handler's to read.
type Received struct {
	Version              Version
	Method, Host, Target string
	Header               http.Header
}

// Origin starts an HTTPS origin that offers HTTP/2 and HTTP/1.1, and points name at it. A nil handler answers "ok".
func (l *Lab) Origin(name string, handler http.HandlerFunc) *Origin {
	o := l.newOrigin("https", name, handler)
	o.server.EnableHTTP2 = true
	o.server.TLS = &tls.Config{Certificates: []tls.Certificate{l.CA.Leaf(name)}, NextProtos: []string{"h2", "http/1.1"}}
	o.server.StartTLS()
	return o
}

// HTTP1Origin is Origin for a server that has no HTTP/2.
func (l *Lab) HTTP1Origin(name string, handler http.HandlerFunc) *Origin {
	o := l.newOrigin("https", name, handler)
	o.server.TLS = &tls.Config{Certificates: []tls.Certificate{l.CA.Leaf(name)}}
	o.server.StartTLS()
	return o
}

// PlainOrigin is Origin without TLS.
func (l *Lab) PlainOrigin(name string, handler http.HandlerFunc) *Origin {
	o := l.newOrigin("http", name, handler)
	o.server.Start()
	return o
}

func (l *Lab) newOrigin(scheme, name string, handler http.HandlerFunc) *Origin {
	if handler == nil {
		handler = func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "ok") }
	}
	o := &Origin{Name: name}
	o.server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		o.mu.Lock()
		o.requests = append(o.requests, Received{Version(r.ProtoMajor), r.Method, r.Host, r.RequestURI, r.Header.Clone()})
		o.mu.Unlock()
		handler(w, r)
	}))
	o.server.Config.ErrorLog = log.New(io.Discard, "", 0)
	o.server.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateNew {
			o.connections.Add(1)
		}
	}
	_, port, _ := net.SplitHostPort(o.server.Listener.Addr().String())
	o.Host = net.JoinHostPort(name, port)
	o.URL = scheme + "://" + o.Host
	l.DNS.Set(name, "127.0.0.1")
	l.t.Cleanup(func() { _ = o.server.Config.Close() })
	return o
}

// Route is an entry for a config's routes that reaches the origin. Each setting is one line of YAML.
func (o *Origin) Route(settings ...string) string {
	return strings.Join(append([]string{"  - host: " + o.Host, "addresses: [127.0.0.1/32]"}, settings...), "\n    ") + "\n"
}

// Connections counts the connections accepted so far.
func (o *Origin) Connections() int { return int(o.connections.Load()) }

// Requests returns every request so far, oldest first.
func (o *Origin) Requests() []Received {
	o.mu.Lock()
	defer o.mu.Unlock()
	return slices.Clone(o.requests)
}

// Last returns the latest request, or the zero value.
func (o *Origin) Last() Received {
	if requests := o.Requests(); len(requests) > 0 {
		return requests[len(requests)-1]
	}
	return Received{}
}

// Send writes a piece of an answer at once.
func Send(w http.ResponseWriter, piece string) {
	_, _ = io.WriteString(w, piece)
	_ = http.NewResponseController(w).Flush()
}
