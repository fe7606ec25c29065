package e2e

import (
	"context"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/test/rig"
)

func TestHangingOriginMeetsTheDeadline(t *testing.T) {
	rig.EachVersion(t, func(t *testing.T, lab *rig.Lab, v rig.Version) {
		api := lab.Origin(apiName, func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/body" {
				rig.Send(w, "begun\n")
			}
			if r.URL.Path != "/" {
				await(r, nil)
			}
		})
		proxy := lab.Start(routes(api.Route("paths: [/head]", "limits: {timeout: 500ms}"), api.Route("paths: [/body]", "limits: {idle: 3s}"), api.Route()))
		client := proxy.Client(v)
		client.Get(api.URL + "/head").WantRefusal(refusal.DeadlineExceeded)
		client.Get(api.URL + "/body").WantCut()
		client.Get(api.URL).Want(200, "")
		rig.Equal(t, "the logged refusal", proxy.Lines(2)[1].Refusal, "deadline_exceeded")
	})
}

func TestResponseCapHoldsToTheByte(t *testing.T) {
	rig.EachVersion(t, func(t *testing.T, lab *rig.Lab, v rig.Version) {
		full := strings.Repeat("x ", 32<<10)
		api, proxy := serve(lab, func(w http.ResponseWriter, r *http.Request) {
			body := full + r.FormValue("more")
			if r.URL.Path == "/sized" {
				w.Header().Set("Content-Length", strconv.Itoa(len(body)))
			}
			rig.Send(w, body)
			for r.URL.Path == "/flood" && r.Context().Err() == nil {
				rig.Send(w, body)
			}
		}, "limits: {response: 64KiB}")
		client := proxy.Client(v)
		client.Get(api.URL + "/sized?more=x").WantRefusal(refusal.ResponseTooLarge)
		client.Get(api.URL + "/?more=x").WantCut()
		if got := len(client.Get(api.URL + "/flood").WantCut().Text); got > len(full) {
			t.Errorf("%d bytes passed the cap", got)
		}
		for _, line := range proxy.Lines(3) {
			rig.Equal(t, "the logged refusal", line.Refusal, "response_too_large")
		}
		client.Get(api.URL+"/sized").Want(200, full)
		client.Get(api.URL).Want(200, full)
	})
}

func TestRequestCapHoldsToTheByte(t *testing.T) {
	rig.EachVersion(t, func(t *testing.T, lab *rig.Lab, v rig.Version) {
		api, proxy := serve(lab, echoBody, "limits: {request: 1KiB}")
		client, full := proxy.Client(v), strings.Repeat("x", 1024)
		client.Call("POST", api.URL, strings.NewReader(full+"x")).WantRefusal(refusal.RequestTooLarge)
		rig.Equal(t, "connections", api.Connections(), 0)
		client.Call("POST", api.URL, unsized(full+"x")).WantRefusal(refusal.RequestTooLarge)
		client.Call("POST", api.URL, unsized(full)).Want(200, full)
	})
}

func TestOriginThatDiesMidBodyNeverLooksComplete(t *testing.T) {
	rig.EachVersion(t, func(t *testing.T, lab *rig.Lab, v rig.Version) {
		die := make(chan struct{})
		api, proxy := serve(lab, func(w http.ResponseWriter, r *http.Request) {
			rig.Send(w, "half\n")
			await(r, die)
			panic(http.ErrAbortHandler)
		}, lab.Key())
		client := proxy.Client(v)
		response := client.Open(client.Request("GET", api.URL, nil))
		expect(t, response.Body, "half\n")
		close(die)
		rig.Finish(t, response).WantCut()
		rig.Equal(t, "the logged refusal", proxy.Lines(1)[0].Refusal, "origin_broke_off")
	})
}

// watchLeaks returns a check that goroutines and sockets are back where they are now, but for a few pooled ones.
func watchLeaks(t *testing.T, proxy *rig.Proxy) (check func()) {
	const slack = 8
	goroutines, files := proxy.Metric("go_goroutines"), proxy.Metric("process_open_fds")
	return func() {
		t.Helper()
		rig.Eventually(t, "goroutines and sockets to return to base", func() bool {
			return proxy.Metric("postern_connections") == 0 &&
				proxy.Metric("go_goroutines") <= goroutines+slack && proxy.Metric("process_open_fds") <= files+slack
		})
	}
}

const crowd = 30

func TestHalfClosedClientsLeaveNothingBehind(t *testing.T) {
	api, proxy := serve(parallelLab(t), func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		await(r, nil)
	}, "limits: {timeout: 10m}")
	check := watchLeaks(t, proxy)
	for i := range crowd {
		tunnel := proxy.Tunnel(api)
		tunnel.Send([]string{"", "GET / HT", tunnel.Head("GET", "/"), tunnel.Head("POST", "/", "Content-Length: 9") + "half"}[i%4])
		rig.Check(t, tunnel.CloseWrite())
	}
	check()
}

func TestDepartedClientsLeaveNothingBehind(t *testing.T) {
	rig.EachVersion(t, func(t *testing.T, lab *rig.Lab, v rig.Version) {
		var ended atomic.Int64
		api, proxy := serve(lab, func(_ http.ResponseWriter, r *http.Request) {
			await(r, nil)
			ended.Add(1)
		}, lab.Key(), "limits: {timeout: 10m}")
		check, client := watchLeaks(t, proxy), proxy.Client(v)
		ctx, leave := context.WithCancel(t.Context())
		defer leave()
		var calls sync.WaitGroup
		for i := range crowd {
			request := client.Request("GET", api.URL, nil).WithContext(ctx)
			calls.Go(func() { _, _ = client.HTTP.Do(request) })
			rig.Eventually(t, "the call to arrive", func() bool { return len(api.Requests()) > i })
		}
		leave()
		calls.Wait()
		rig.Eventually(t, "the origin to see them leave", func() bool { return ended.Load() == crowd })
		for _, line := range proxy.Lines(crowd) {
			rig.Equal(t, "the logged status", line.Status, 499)
		}
		client.HTTP.CloseIdleConnections()
		check()
	})
}

func TestSlowReaderHoldsTheOriginBack(t *testing.T) {
	rig.EachVersion(t, func(t *testing.T, lab *rig.Lab, v rig.Version) {
		const buffered = 64 << 20 // more than all the sockets and windows on the way can hold
		var sent atomic.Int64
		api, proxy := serve(lab, func(w http.ResponseWriter, r *http.Request) {
			for piece := make([]byte, 64<<10); r.Context().Err() == nil && sent.Load() < buffered; {
				n, _ := w.Write(piece)
				sent.Add(int64(n))
			}
		}, "limits: {response: 4GiB, idle: 3s}")
		check, client := watchLeaks(t, proxy), proxy.Client(v)
		response := client.Open(client.Request("GET", api.URL, nil))
		rig.Equal(t, "the logged refusal", proxy.Lines(1)[0].Refusal, "deadline_exceeded")
		rig.Equal(t, "the origin was held back", sent.Load() < buffered, true)
		rig.Finish(t, response).WantCut()
		client.HTTP.CloseIdleConnections()
		check()
	})
}

func TestCompressionWithinCompressionCannotPassTheCap(t *testing.T) {
	t.Parallel()
	lab := rig.New(t)
	api := lab.Origin("api.example.com", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Encoding", r.Header.Get("X-Encoding"))
		rig.Send(w, "opaque")
	})
	client := lab.Start("routes:\n" + api.Route()).Client(rig.HTTP1)
	client.Get(api.URL, "X-Encoding", "gzip, gzip").WantRefusal(refusal.OriginBrokeOff)
	client.Get(api.URL, "X-Encoding", "identity, aws-chunked").Want(200, "opaque")
}
