package replicas

import (
	"bufio"
	"fmt"
	"net"
	"net/http"
	"strconv"
	"testing"

	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/test/gate"
	"github.com/postern-proxy/postern/test/rig"
)

func TestRatesAreSharedByReplicasAndNotBySandboxes(t *testing.T) {
	s := newSite(t)
	api, other := s.lab.Origin("api.example.com", nil), s.lab.Origin("other.example.com", nil)
	a, b := s.start(api.Route("limits: {rate: 2/h}") + other.Route() + "sandboxes: [{name: ci, from: [127.0.0.0/8], limits: {rate: 3/h}}]\n")
	a.get(api.URL).Want(200, "ok")
	b.get(api.URL).Want(200, "ok")
	for _, r := range []replica{a, b} {
		header := r.get(api.URL).WantRefusal(refusal.RateLimited).Header
		if seconds, _ := strconv.Atoi(header.Get("Retry-After")); seconds < 1500 || seconds > 1800 {
			t.Errorf("Retry-After is %q", header.Get("Retry-After"))
		}
	}
	a.get(other.URL).Want(200, "ok")
	b.get(other.URL).WantRefusal(refusal.RateLimited)
	b.ClientFrom(rig.HTTP2, "127.0.0.2").Get(api.URL).Want(200, "ok")
	rig.Equal(t, "calls that arrived", len(api.Requests())+len(other.Requests()), 4)
}

func TestEachReplicaCountsConcurrencyAndATunnelHoldsAPlace(t *testing.T) {
	s := newSite(t)
	api, raw := s.lab.Origin("api.example.com", nil), s.lab.Origin("raw.example.com", nil)
	a, b := s.start(api.Route() + raw.Route("tunnel: true") + "sandboxes: [{name: ci, from: [127.0.0.0/8], limits: {concurrency: 1}}]\n")
	connect := func(want int) net.Conn {
		conn, err := net.Dial("tcp", a.Address)
		rig.Check(t, err)
		t.Cleanup(func() { _ = conn.Close() })
		_, _ = fmt.Fprintf(conn, "CONNECT %s HTTP/1.1\r\nHost: %[1]s\r\n\r\n", raw.Host)
		answer, err := http.ReadResponse(bufio.NewReader(conn), &http.Request{Method: http.MethodConnect})
		rig.Check(t, err)
		rig.Equal(t, "the answer to CONNECT", answer.StatusCode, want)
		return conn
	}
	tunnel := connect(200)
	connect(429)
	rig.Equal(t, "Retry-After", a.get(api.URL).WantRefusal(refusal.RateLimited).Header.Get("Retry-After"), "1")
	b.get(api.URL).Want(200, "ok")
	a.ClientFrom(rig.HTTP1, "127.0.0.2").Get(api.URL).Want(200, "ok")
	rig.Check(t, tunnel.Close())
	rig.Eventually(t, "a free place", func() bool { return a.get(api.URL).Header.Get(refusal.Header) == "" })
}

func TestARateIsJudgedBeforeTheToolGate(t *testing.T) {
	t.Parallel()
	notes := gate.NewSite(t, gate.Dialect{Revision: gate.Stateless, JSON: true}).Start(gate.Config{Route: []string{"limits: {rate: 1/h}"}})
	notes.Agent() // whose greeting is the one call
	notes.Proxy.Client(rig.HTTP1).Call("POST", notes.Endpoint, nil).WantRefusal(refusal.RateLimited)
}
