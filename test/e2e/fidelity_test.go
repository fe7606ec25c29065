package e2e

import (
	"fmt"
	"hash/crc32"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/test/rig"
)

func TestTargetAndHeadersGoOutAsSent(t *testing.T) {
	rig.EachVersion(t, func(t *testing.T, lab *rig.Lab, v rig.Version) {
		api, proxy := serve(lab, func(w http.ResponseWriter, _ *http.Request) {
			w.Header()["Date"], w.Header()["Content-Type"] = nil, nil
			rig.Send(w, "<html>")
		})
		client := proxy.Client(v)
		for _, target := range []string{"/@scope%2fname", "/?b=2&a=%2F;c", "/a%20b/%7e?X-Sig=a%2Bb%3d&e=", "//double//slash", "/empty?"} {
			reply := client.Get(api.URL+target, "User-Agent", "", "X-Mine", "1").Want(200, "<html>")
			rig.Equal(t, "the request", fmt.Sprint(api.Last()), fmt.Sprint(rig.Received{
				Version: v, Method: "GET", Host: api.Host, Target: target, Header: http.Header{"X-Mine": {"1"}},
			}))
			rig.Equal(t, "the answer's headers", fmt.Sprint(reply.Header), "map[]")
		}
		rig.Equal(t, "connections", api.Connections(), 1)
	})
}

func TestBodilessAnswersKeepLengthsAndOrder(t *testing.T) {
	lab := parallelLab(t)
	api, proxy := serve(lab, func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodHead {
			w.Header().Set("Content-Length", "5000000000")
		}
		status, _ := strconv.Atoi(r.URL.Path[1:])
		w.WriteHeader(status)
		fmt.Fprint(w, r.URL.RawQuery)
	}, lab.Key())
	c := proxy.Tunnel(api)
	c.Send(c.Head("HEAD", "/200") + c.Head("GET", "/204") + c.Head("GET", "/304") + c.Head("GET", "/200?one") + c.Head("GET", "/200?two"))
	rig.Equal(t, "the length", c.Reply("HEAD").Want(200, "").ContentLength, 5e9)
	c.Reply("GET").Want(204, "")
	c.Reply("GET").Want(304, "")
	rig.Equal(t, "the length", c.Reply("GET").Want(200, "one").ContentLength, 3)
	c.Reply("GET").Want(200, "two")
	rig.Equal(t, "connections", api.Connections(), 1)
	rig.Equal(t, "the length on HTTP/2", proxy.Client(rig.HTTP2).Call("HEAD", api.URL+"/200", nil).Want(200, "").ContentLength, 5e9)
}

func TestContinueAndEarlyAnswersDoNotStall(t *testing.T) {
	rig.EachVersion(t, func(t *testing.T, lab *rig.Lab, v rig.Version) {
		api, proxy := serve(lab, func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/" {
				echoBody(w, r)
				return
			}
			w.Header().Set("Connection", "close")
			w.WriteHeader(http.StatusRequestEntityTooLarge)
		})
		client := proxy.Client(v)
		client.Call("PUT", api.URL, strings.NewReader("wanted"), "Expect", "100-continue").Want(200, "wanted")
		client.Call("PUT", api.URL+"/full", strings.NewReader("unwanted"), "Expect", "100-continue").Want(413, "")

		stalled, rest := io.Pipe()
		defer rest.Close()
		request := client.Request("PUT", api.URL+"/full", io.MultiReader(strings.NewReader(strings.Repeat("x", 16<<10)), stalled))
		request.ContentLength = 4 << 20
		rig.Equal(t, "the early status", client.Open(request).StatusCode, 413)
	})
}

func TestUploadsAreOpaqueAndKeyed(t *testing.T) {
	rig.EachVersion(t, func(t *testing.T, lab *rig.Lab, v rig.Version) {
		api, proxy := serve(lab, func(w http.ResponseWriter, r *http.Request) {
			sum := crc32.NewIEEE()
			_, _ = io.Copy(sum, r.Body)
			fmt.Fprint(w, sum.Sum32(), r.Header.Get("Content-Encoding"), r.Trailer.Get("Checksum"))
		}, lab.Key())
		client := proxy.Client(v)
		for _, body := range []io.Reader{strings.NewReader("0000"), unsized(strings.Repeat("${secret}\x00", 300_000))} {
			sum := crc32.NewIEEE()
			request := client.Request("POST", api.URL, io.TeeReader(body, sum), "Content-Encoding", "gzip")
			request.Trailer = http.Header{"Checksum": {"-late"}}
			reply := client.Do(request)
			reply.Want(200, fmt.Sprint(sum.Sum32(), "gzip-late"))
			rig.Equal(t, "Authorization", api.Last().Header.Get("Authorization"), bearer)
		}
	})
}

func TestHTTP2ClientReachesAnHTTP1Origin(t *testing.T) {
	lab := parallelLab(t)
	api := lab.HTTP1Origin(apiName, echoBody)
	client := lab.Start(routes(api.Route(lab.Key()))).Client(rig.HTTP2)
	client.Call("POST", api.URL, unsized("up")).Want(200, "up")
	client.Get(api.URL).Want(200, "")
	rig.Equal(t, "the origin's version", api.Last().Version, rig.HTTP1)
}

func TestOnlyBodilessReadsAreSentAgain(t *testing.T) {
	rig.EachVersion(t, func(t *testing.T, lab *rig.Lab, v rig.Version) {
		var dropNext atomic.Bool
		api, proxy := serve(lab, func(http.ResponseWriter, *http.Request) {
			if dropNext.Swap(false) {
				panic(http.ErrAbortHandler)
			}
		})
		client := proxy.Client(v)
		for _, call := range [][2]string{{"POST", "once"}, {"POST", ""}, {"PUT", "once"}, {"DELETE", ""}, {"GET", "once"}} {
			client.Get(api.URL).Want(200, "") // leaves a connection in the pool
			before := len(api.Requests())
			dropNext.Store(true)
			reply := client.Call(call[0], api.URL, strings.NewReader(call[1]), "Idempotency-Key", "1").WantRefusal(refusal.OriginBrokeOff)
			wantIn(t, reply.Text, "may have received")
			rig.Equal(t, call[0]+" requests", len(api.Requests())-before, 1)
		}
		client.Get(api.URL).Want(200, "")
		dropNext.Store(true)
		client.Get(api.URL).Want(200, "")
	})
}

func TestConnectionIsNotReusedAfterAGetWithABody(t *testing.T) {
	rig.EachVersion(t, func(t *testing.T, lab *rig.Lab, v rig.Version) {
		api, proxy := serve(lab, echoBody, lab.Key())
		client := proxy.Client(v)
		client.Get(api.URL).Want(200, "")
		client.Call("GET", api.URL, strings.NewReader("query")).Want(200, "query")
		rig.Equal(t, "connections", api.Connections(), 1)
		client.Get(api.URL).Want(200, "")
		rig.Equal(t, "connections", api.Connections(), 2)
	})
}
