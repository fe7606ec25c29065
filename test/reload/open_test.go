package reload

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/coder/websocket"

	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/test/rig"
)

func TestNarrowedRouteCutsItsStreamAndNoOther(t *testing.T) {
	rig.EachVersion(t, func(t *testing.T, lab *rig.Lab, v rig.Version) {
		s, other := newSite(t, lab), newSite(t, lab)
		whole := s.routes(lab.Key())
		s.proxy = lab.Start(whole + other.api.Route())
		client := s.proxy.Client(v)
		kept := other.stream(client)
		for config, code := range map[string]refusal.Code{
			"routes:\n":                           refusal.HostNotAllowed,
			s.routes(lab.Key(), "paths: [/v1/*]"): refusal.RequestNotAllowed,
			s.routes():                            refusal.PolicyChanged,
		} {
			s.reload(whole + other.api.Route())
			stream, idle := s.stream(client), s.proxy.Tunnel(s.api)
			idle.Call("GET", "/").Want(200, "ok")
			s.reload(config + other.api.Route("paths: [/stream]", "limits: {timeout: 1m}"))
			rig.Finish(t, stream).WantCut()
			awaitLogged(t, s.proxy, code)
			if code != refusal.PolicyChanged {
				idle.Call("GET", "/").WantRefusal(code)
			}
		}
		close(other.finish)
		rig.Finish(t, kept).Want(200, "begun, ok")
	})
}

func TestRemovedSandboxLosesItsWebSocketAndTunnel(t *testing.T) {
	t.Parallel()
	s := newSite(t, rig.New(t))
	sockets := s.Origin("ws.example.com", func(w http.ResponseWriter, r *http.Request) {
		if conn, err := websocket.Accept(w, r, nil); err == nil {
			_, _, _ = conn.Read(r.Context())
		}
	})
	raw := s.PlainOrigin("raw.example.com", nil)
	config := s.routes() + sockets.Route() + raw.Route("tunnel: true")
	s.proxy = s.Start(config)
	socket, _, err := websocket.Dial(t.Context(), sockets.URL, &websocket.DialOptions{HTTPClient: s.proxy.Client(rig.HTTP1).HTTP})
	rig.Check(t, err)
	tunnel := s.proxy.Connect(raw.Host)

	s.reload(config + "sandboxes: [{name: local, from: [127.0.0.1]}]")
	_, err = io.WriteString(tunnel, "GET / HTTP/1.1\r\nHost: a\r\n\r\n")
	rig.Check(t, err)
	_, err = tunnel.Read(make([]byte, 1))
	rig.Check(t, err)

	s.reload(config + "sandboxes: [{name: local, from: [127.0.0.2]}]")
	for _, line := range s.proxy.Lines(2) {
		rig.Equal(t, "the refusal of "+line.Method, line.Refusal, string(refusal.SandboxUnknown))
	}
	_, _, err = socket.Read(t.Context())
	rig.Equal(t, "the WebSocket was cut", err != nil, true)
	_, err = io.ReadAll(tunnel)
	rig.Equal(t, "the tunnel was cut", err != nil && !os.IsTimeout(err), true)
}

func TestHeldCallLastsAsLongAsItsRoute(t *testing.T) {
	s := startSite(t, "confirm: [POST]")
	client := s.proxy.Client(rig.HTTP1)
	done := held(t, s.Lab, func() { client.Call("POST", s.api.URL, nil).Want(200, "ok") })
	s.reload("# a comment\n" + s.routes("confirm: [POST]"))
	s.Command("approvals", "approve", "--yes", waitingID(s.Lab))
	<-done

	done = held(t, s.Lab, func() { client.Call("POST", s.api.URL, nil).WantRefusal(refusal.HostNotAllowed) })
	s.reload("routes: []")
	<-done
	rig.Equal(t, "the requests sent", len(s.api.Requests()), 1)
}

func TestOnlyUnchangedRouteKeepsItsConnection(t *testing.T) {
	s := startSite(t)
	client := s.proxy.Client(rig.HTTP1)
	client.Get(s.api.URL).Want(200, "ok")
	s.reload("routes:\n  - host: new.example.com\n" + s.api.Route())
	client.Get(s.api.URL).Want(200, "ok")
	rig.Equal(t, "the origin's connections", s.api.Connections(), 1)
	s.reload("routes:\n  - host: " + s.api.Host)
	client.Get(s.api.URL).WantRefusal(refusal.AddressNotPublic)
}

func TestRedirectPassEndsWithItsRoute(t *testing.T) {
	t.Parallel()
	s := newSite(t, rig.New(t))
	front := s.Origin("front.example.com", func(w http.ResponseWriter, r *http.Request) {
		http.Redirect(w, r, s.api.URL+"/stream", http.StatusFound)
	})
	config := "routes:\n" + front.Route("redirect_to: ['"+s.api.Host+"']")
	s.proxy = s.Start(config)
	client := s.proxy.Client(rig.HTTP1)
	client.Get(front.URL)
	s.reload(config + "  - host: new.example.com")
	stream := s.stream(client)
	rig.Equal(t, "the status by the pass", stream.StatusCode, 200)
	s.reload("routes:\n" + front.Route())
	rig.Finish(t, stream).WantCut()
	client.Get(s.api.URL + "/stream").WantRefusal(refusal.HostNotAllowed)
}

// keepCalling runs call on several goroutines until the function that it returns is called.
func keepCalling(t *testing.T, call func(worker int)) (stop func()) {
	var stopped atomic.Bool
	var workers sync.WaitGroup
	for worker := range 4 {
		workers.Go(func() {
			for ; !stopped.Load(); time.Sleep(2 * time.Millisecond) {
				call(worker)
			}
		})
	}
	stop = func() {
		stopped.Store(true)
		workers.Wait()
	}
	t.Cleanup(stop)
	return stop
}

func TestHundredReloadsDropNoCallAndLeakNothing(t *testing.T) {
	s := startSite(t, "limits: {timeout: 5m}")
	clients := []*rig.Client{s.proxy.Client(rig.HTTP1), s.proxy.Client(rig.HTTP2)}
	stream := s.stream(clients[0])
	stop := keepCalling(t, func(worker int) {
		clients[worker%2].Call("POST", s.api.URL, strings.NewReader("x")).Want(200, "ok")
	})
	for i := range 100 {
		s.reload(s.routes(fmt.Sprintf("limits: {timeout: %ds}", 100+i)))
	}
	stop()
	close(s.finish)
	rig.Finish(t, stream).Want(200, "begun, ok")
	rig.Equal(t, "failed reloads", s.proxy.Metric("postern_reload_failures_total"), 0)
	rig.Equal(t, "refusals", s.proxy.Metric("postern_refusals_total"), 0)
	rig.Equal(t, "each change needed a new connection", s.api.Connections() > 50, true)
	s.reload(s.routes())
	rig.Eventually(t, "old connections to close", func() bool {
		return s.proxy.Metric("go_goroutines") < 50 && (runtime.GOOS != "linux" || s.proxy.Metric("process_open_fds") < 40)
	})
}

func TestStreamThatStartsDuringAReloadDoesNotEscape(t *testing.T) {
	s := startSite(t)
	client := s.proxy.Client(rig.HTTP2)
	var open sync.WaitGroup
	for range 10 {
		s.reload(s.routes())
		stop := keepCalling(t, func(int) {
			open.Go(func() {
				response, err := client.HTTP.Do(client.Request("GET", s.api.URL+"/stream", nil))
				if err == nil {
					err = rig.Finish(t, response).Err
				}
				rig.Equal(t, "a stream outlived its route", os.IsTimeout(err), false)
			})
		})
		s.reload("routes: []")
		stop()
		open.Wait()
	}
	rig.Equal(t, "streams that ran to their timeout", s.proxy.Metric("postern_refusals_total", `code="deadline_exceeded"`), 0)
}
