package resolver

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/postern-proxy/postern/internal/fdlimit"
	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/internal/testenv"
	"github.com/postern-proxy/postern/rules"
)

func (f fixture) scopes() (n int) {
	for i := range f.shards {
		f.shards[i].mu.Lock()
		n += len(f.shards[i].buckets)
		f.shards[i].mu.Unlock()
	}
	return n
}

// origin is a real TLS server on loopback, with a pool that may reach it.
type origin struct {
	fixture
	server *httptest.Server
	url    string
	conns  atomic.Int32
}

func newOrigin(t *testing.T, http2 bool, handler http.HandlerFunc) *origin {
	t.Helper()
	ca := testenv.NewCA(t)
	o := &origin{server: httptest.NewUnstartedServer(handler)}
	o.server.EnableHTTP2 = http2
	o.server.TLS = &tls.Config{Certificates: []tls.Certificate{ca.Leaf("api.test")}}
	o.server.Config.ErrorLog = log.New(io.Discard, "", 0)
	o.server.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateNew {
			o.conns.Add(1)
		}
	}
	o.server.StartTLS()
	t.Cleanup(o.server.Close)
	port := portOf(o.server.Listener)
	o.url = "https://api.test:" + port
	o.fixture = newFixture(t, Options{}, `
upstream: {ca_file: %q, hosts: {api.test: 127.0.0.1, other.test: 127.0.0.1}}
routes:
  - {host: "api.test:%[2]s", name: second, paths: [/second], addresses: [127.0.0.1/32]}
  - {host: "api.test:%[2]s", addresses: [127.0.0.1/32]}
  - {host: "other.test:%[2]s", addresses: [127.0.0.1/32]}`, ca.File, port)
	return o
}

func (o *origin) connect() *Conn {
	return must(o.Connect(context.Background(), o.grant(o.url), Want{HTTP2: true}))
}

func request(method, target, body string) *http.Request {
	req := &http.Request{Method: method, Host: "api.test", URL: &url.URL{Opaque: target}, Header: http.Header{}}
	if body != "" {
		req.Body, req.ContentLength = io.NopCloser(strings.NewReader(body)), int64(len(body))
	}
	return req
}

// finish sends req, releases c, and returns the answer's body or else the error's text.
func finish(c *Conn, req *http.Request) string {
	defer c.Release()
	resp, err := c.RoundTrip(req)
	if err != nil {
		return "error: " + err.Error()
	}
	defer resp.Body.Close()
	return string(must(io.ReadAll(resp.Body)))
}

func get(c *Conn) string { return finish(c, request("GET", "/", "")) }

// tellPeer answers with what identifies the connection.
func tellPeer(w http.ResponseWriter, r *http.Request) {
	_, _ = io.Copy(io.Discard, r.Body)
	_, _ = io.WriteString(w, r.RemoteAddr)
}

func onBothVersions(t *testing.T, test func(t *testing.T, http2 bool)) {
	t.Run("HTTP1", func(t *testing.T) { test(t, false) })
	t.Run("HTTP2", func(t *testing.T) { test(t, true) })
}

func TestRequestGoesOutByteForByte(t *testing.T) {
	onBothVersions(t, func(t *testing.T, http2 bool) {
		o := newOrigin(t, http2, func(w http.ResponseWriter, r *http.Request) {
			_, _ = fmt.Fprintln(w, r.ProtoMajor == 2, r.Host, r.RequestURI, r.Header)
		})
		for _, target := range []string{"/@scope%2fname?b=2&a=%2F;c", "//double//slash?", "//api.test/x", "/a%2F..%2Fb|c"} {
			if got, want := finish(o.connect(), request("GET", target, "")), fmt.Sprintln(http2, "api.test", target, "map[]"); got != want {
				t.Errorf("got %q, want %q", got, want)
			}
		}
		if o.conns.Load() != 1 {
			t.Errorf("%d connections", o.conns.Load())
		}
	})
}

func TestConnectionStaysWithinItsSandboxAndRoute(t *testing.T) {
	onBothVersions(t, func(t *testing.T, http2 bool) {
		o := newOrigin(t, http2, tellPeer)
		first := get(o.connect())
		if c := o.connect(); !c.Reused() || get(c) != first {
			t.Error("the same scope got another connection")
		}
		neighbour := must(o.policy.DecideURL(loopback.Next(), "GET", o.url))
		for g, fresh := range map[*rules.Grant]bool{neighbour: false, o.grant(o.url + "/second"): false, o.grant(o.url): true} {
			if c := must(o.Connect(t.Context(), g, Want{HTTP2: true, Fresh: fresh})); c.Reused() || get(c) == first {
				t.Error("the connection was shared")
			}
		}
	})
}

func TestNoCallFollowsAGETWithABody(t *testing.T) {
	onBothVersions(t, func(t *testing.T, http2 bool) {
		o := newOrigin(t, http2, tellPeer)
		for method, reusable := range map[string]bool{"POST": true, "GET": false, "HEAD": false} {
			before := get(o.connect())
			finish(o.connect(), request(method, "/", "body"))
			if after := get(o.connect()); after == before != reusable {
				t.Errorf("%s: connection %s, then %s", method, before, after)
			}
		}
		waiting := o.connect()
		if spoilt := finish(o.connect(), request("GET", "/", "body")); get(waiting) == spoilt || !strings.HasPrefix(spoilt, "127.") {
			t.Errorf("a call that was already connected followed it on %s", spoilt)
		}
	})
}

func TestNoCallFollowsAnUpgrade(t *testing.T) {
	o := newOrigin(t, false, tellPeer)
	req := request("GET", "/", "")
	req.Header = http.Header{"Connection": {"Upgrade"}, "Upgrade": {"websocket"}}
	if finish(o.connect(), req) == get(o.connect()) {
		t.Error("the connection was reused")
	}
}

func TestBurstSharesOneHTTP2Connection(t *testing.T) {
	const calls = 40
	var arrived, done sync.WaitGroup
	arrived.Add(calls)
	o := newOrigin(t, true, func(http.ResponseWriter, *http.Request) { arrived.Done(); arrived.Wait() })
	for range calls {
		done.Go(func() { get(o.connect()) })
	}
	done.Wait()
	if o.conns.Load() != 1 || o.idle.Load() != 1 {
		t.Errorf("%d connections, %d idle", o.conns.Load(), o.idle.Load())
	}
}

func TestRequestIsSentOnceAndOnlyUnderItsGrant(t *testing.T) {
	onBothVersions(t, func(t *testing.T, http2 bool) {
		var received atomic.Int32
		o := newOrigin(t, http2, func(http.ResponseWriter, *http.Request) { received.Add(1); panic(http.ErrAbortHandler) })
		c := o.connect()
		_, err := c.RoundTrip(request("GET", "/", ""))
		get(c)
		late := o.connect()
		late.grant.End()
		get(late)
		if err == nil || received.Load() != 1 {
			t.Errorf("received %d times; error %v", received.Load(), err)
		}
	})
}

func TestHTTP2HeadIsBoundedAndBodyWaitsForContinue(t *testing.T) {
	o := newOrigin(t, true, func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPut {
			w.WriteHeader(http.StatusRequestEntityTooLarge)
			return
		}
		for range len(r.URL.Path) {
			w.Header().Add("Filler", strings.Repeat("x", 100<<10))
		}
	})
	body := strings.NewReader("body")
	put := request("PUT", "/", "body")
	put.Body, put.Header["Expect"] = io.NopCloser(body), []string{"100-continue"}
	start := time.Now()
	if finish(o.connect(), put); time.Since(start) < continueTimeout && body.Len() == 0 {
		t.Error("the body was sent unasked")
	}
	for target, fits := range map[string]bool{"/2": true, "/33": false} {
		if got := finish(o.connect(), request("GET", target, "")); got == "" != fits {
			t.Errorf("%d00 KiB: %q", len(target), got)
		}
	}
}

func TestOriginMustProveItsName(t *testing.T) {
	o := newOrigin(t, false, tellPeer)
	o.connect().Release()
	_, err := o.Connect(t.Context(), o.grant(strings.Replace(o.url, "api", "other", 1)), Want{})
	wantCode(t, err, refusal.OriginUntrusted)

	o.dialer.roots = must(loadRoots(""))
	_, err = o.Connect(t.Context(), o.grant(o.url), Want{})
	wantCode(t, err, refusal.OriginUntrusted)

	o.dialer.hook = func(context.Context, netip.AddrPort) (net.Conn, error) {
		near, far := net.Pipe()
		return near, far.Close()
	}
	_, err = o.Connect(t.Context(), o.grant(o.url), Want{})
	wantCode(t, err, refusal.OriginUnreachable)
}

// pipes is a pool whose plain-HTTP origins are in memory, so that the clock can be faked.
type pipes struct {
	fixture
	far  []net.Conn
	open atomic.Int32
}

func newPipes(t *testing.T) *pipes {
	p := new(pipes)
	p.fixture = newFixture(t, Options{Dial: func(context.Context, netip.AddrPort) (net.Conn, error) {
		near, far := net.Pipe()
		p.far = append(p.far, far)
		p.open.Add(1)
		go func() { _, _ = io.Copy(io.Discard, far); p.open.Add(-1) }()
		return near, nil
	}}, `{upstream: {hosts: {api.test: 93.184.0.1}}, plain_http: ["api.test:80"], routes: [{host: "api.test:80"}]}`)
	p.dialer.ownAddrs = func() ([]netip.Addr, error) { return nil, nil }
	return p
}

// use holds n connections at once, and reports whether the first was pooled.
func (p *pipes) use(source netip.Addr, n int) (reused bool) {
	var conns []*Conn
	for range n {
		conns = append(conns, must(p.Connect(context.Background(), must(p.policy.DecideURL(source, "GET", "http://api.test/")), Want{})))
	}
	for _, c := range conns {
		c.Release()
	}
	synctest.Wait()
	return conns[0].Reused()
}

func TestConnectionTakesNoCallAfterFiveMinutes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPipes(t)
		for age := time.Duration(0); age <= 5*time.Minute; age += 20 * time.Second {
			if reused := p.use(loopback, 1); reused != (age > 0 && age < 5*time.Minute) {
				t.Errorf("at %v reused is %v", age, reused)
			}
			time.Sleep(20 * time.Second)
		}
	})
}

func TestConnectionClosedByTheOriginIsNotReused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPipes(t)
		p.use(loopback, 1)
		_ = p.far[0].Close()
		if p.use(loopback, 1) || !p.use(loopback, 1) {
			t.Error("want a new connection, and then its reuse")
		}
	})
}

func TestIdleConnectionsAreBoundedAndThenForgotten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPipes(t)
		source := loopback
		for scopes := 1; scopes <= maxIdle/maxIdlePerScope+1; scopes++ {
			p.use(source, maxIdlePerScope+3)
			if got, want := int(p.open.Load()), min(scopes*maxIdlePerScope, maxIdle, fdlimit.Pooled()); got != want {
				t.Errorf("%d scopes keep %d connections, want %d", scopes, got, want)
			}
			source = source.Next()
		}
		time.Sleep(idleTimeout + sweepInterval)
		synctest.Wait()
		if p.open.Load() != 0 || p.idle.Load() != 0 || p.scopes() != 0 {
			t.Errorf("%d open, %d counted idle, %d scopes", p.open.Load(), p.idle.Load(), p.scopes())
		}
	})
}

func TestCloseLetsACallFinishAndKeepsNothing(t *testing.T) {
	onBothVersions(t, func(t *testing.T, http2 bool) {
		o := newOrigin(t, http2, func(http.ResponseWriter, *http.Request) {})
		c := o.connect()
		o.Close()
		if got := get(c); got != "" || o.scopes() != 0 || o.idle.Load() != 0 {
			t.Errorf("answer %q, %d scopes, %d idle", got, o.scopes(), o.idle.Load())
		}
		_, err := o.Connect(t.Context(), o.grant(o.url), Want{})
		wantCode(t, err, refusal.OriginUnreachable)
	})
}
