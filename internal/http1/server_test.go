package http1

import (
	"bytes"
	"context"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/postern-proxy/postern/internal/socket"
)

func TestBadHeadsAreRefusedBesideGoodOnes(t *testing.T) {
	for name, c := range map[string]struct{ bad, good string }{
		"length beside chunks": {post + chunked + "content-length: 5\r\n\r\n0\r\n\r\n", post + chunked + "\r\n0\r\n\r\n"},
		"chunks on 1.0":        {"POST / HTTP/1.0\r\nHost: a\r\n" + chunked + "\r\n", "POST / HTTP/1.0\r\nHost: a\r\n\r\n"},
		"host differs":         {"GET http://b/ HTTP/1.1\r\nHost: a\r\n\r\n", "GET http://A:80/ HTTP/1.1\r\nHost: a\r\n\r\n"},
		"port differs":         {"GET http://a:443/ HTTP/1.1\r\nHost: a\r\n\r\n", "GET https://a:443/ HTTP/1.1\r\nHost: a\r\n\r\n"},
		"no host":              {"GET http://a/ HTTP/1.1\r\n\r\n", "CONNECT a:443 HTTP/1.1\r\n\r\n"},
		"no host on 1.0":       {"GET / HTTP/1.0\r\n\r\n", "GET http://a/ HTTP/1.0\r\n\r\n"},
		"two hosts":            {post + "Host: a\r\n\r\n", get},
		"invalid host":         {"GET / HTTP/1.1\r\nHost: a/b\r\n\r\n", get},
		"folded":               {post + "X: a\r\n b\r\n\r\n", post + "X: a b\r\n\r\n"},
		"space in name":        {post + "X : a\r\n\r\n", post + "X:a\r\n\r\n"},
		"control in value":     {post + "X: a\rb\r\n\r\n", post + "X: a\tb\r\n\r\n"},
		"expectation":          {post + "Expect: 200-ok\r\n\r\n", post + "Expect: 100-Continue\r\n\r\n"},
		"version":              {"PRI * HTTP/2.0\r\n\r\n", "OPTIONS * HTTP/1.1\r\nHost: a\r\n\r\n"},
	} {
		t.Run(name, func(t *testing.T) {
			p := serve(t, echo)
			p.send(c.bad + get)
			p.expectLast("HTTP/1.1 400 Bad Request\r\nContent-Length: 17\r\nConnection: close\r\n\r\nrequest_malformed")
			p = serve(t, echo)
			p.send(c.good)
			p.expect(okHead)
		})
	}
}

func TestRequestHeadIsCapped(t *testing.T) {
	p := serve(t, echo)
	p.send(padded(post, maxRequestHead) + padded(post, maxRequestHead+1))
	p.expect(okEmpty + "HTTP/1.1 431 ")
}

func TestSlowHeadAndLongIdlenessTimeOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := Server{Handler: http.HandlerFunc(echo)}
		p := serveOn(t.Context(), t, pipePair, s)
		time.Sleep(idleTimeout - time.Second)
		start := time.Now()
		p.send("G")
		time.Sleep(headTimeout - time.Second)
		p.send("ET")
		p.expect("HTTP/1.1 400 ")
		equal(t, time.Since(start), headTimeout)

		start = time.Now()
		serveOn(t.Context(), t, pipePair, s).expectLast("")
		equal(t, time.Since(start), idleTimeout)
	})
}

func TestAnswersAreFramedAfresh(t *testing.T) {
	for name, c := range map[string]struct {
		request string
		status  int
		header  http.Header
		want    string
	}{
		"small":         {get, 200, http.Header{"transfer-encoding": {"gzip"}}, okHead + "Content-Length: 2\r\n\r\nhi"},
		"HEAD":          {"HEAD / HTTP/1.1\r\nHost: a\r\n\r\n", 200, http.Header{"Content-Length": {"99"}}, okHead + "Content-Length: 99\r\n\r\n"},
		"204":           {get, 204, nil, "HTTP/1.1 204 No Content\r\n\r\n"},
		"304":           {get, 304, http.Header{"Content-Length": {"9"}}, "HTTP/1.1 304 Not Modified\r\nContent-Length: 9\r\n\r\n"},
		"split header":  {get, 200, http.Header{"X": {"a\r\nY: b"}, "Z\r\n": {"c"}}, okHead + "Content-Length: 2\r\n\r\nhi"},
		"trailer":       {get, 200, http.Header{http.TrailerPrefix + "X": {"1"}}, okHead + chunked + "\r\n2\r\nhi\r\n0\r\nX: 1\r\n\r\n"},
		"announced":     {get, 200, http.Header{"Trailer": {"late"}}, okHead + "Trailer: late\r\n" + chunked + "\r\n2\r\nhi\r\n0\r\nLate: 1\r\n\r\n"},
		"1.0 kept open": {"GET / HTTP/1.0\r\nHost: a\r\nConnection: keep-alive\r\n\r\n", 200, nil, okHead + "Content-Length: 2\r\nConnection: keep-alive\r\n\r\nhi"},
	} {
		t.Run(name, func(t *testing.T) {
			p := serve(t, func(w http.ResponseWriter, _ *http.Request) {
				for name, values := range c.header {
					w.Header()[name] = values
				}
				w.WriteHeader(c.status)
				_, _ = io.WriteString(w, "hi")
				w.Header().Set("Late", "1")
			})
			p.send(c.request + c.request)
			p.expect(c.want + c.want)
		})
	}
}

func TestReasonPhraseIsOneLine(t *testing.T) {
	p := serve(t, func(w http.ResponseWriter, r *http.Request) {
		w.(interface{ SetReason(string) }).SetReason(r.URL.Path[1:])
	})
	p.send("GET /fine HTTP/1.1\r\nHost: a\r\n\r\nGET /a%0d%0aX:1 HTTP/1.1\r\nHost: a\r\n\r\n")
	p.expect("HTTP/1.1 200 fine\r\nContent-Length: 0\r\n\r\n" + okEmpty)
}

func TestCutNeverLooksComplete(t *testing.T) {
	abort := func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, "hi")
		w.(http.Flusher).Flush()
		panic(http.ErrAbortHandler)
	}
	p := serve(t, abort)
	p.send(get + get)
	p.expectLast(okHead + chunked + "\r\n2\r\nhi\r\n")

	p = serve(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Length", "3")
		_, _ = io.WriteString(w, "hi")
	})
	p.send(get + get)
	p.expectLast(okHead + "Content-Length: 3\r\n\r\nhi")

	for _, connect := range []pair{tcpPair, tlsPair} {
		p = serveOn(t.Context(), t, connect, Server{Handler: http.HandlerFunc(abort)})
		p.send("GET / HTTP/1.0\r\nHost: a\r\n\r\n")
		_, err := p.rest()
		equal(t, errors.Is(err, syscall.ECONNRESET), true)
	}
}

func TestPanicLogsNothingFromTheRequest(t *testing.T) {
	var log bytes.Buffer
	defer slog.SetDefault(slog.Default())
	slog.SetDefault(slog.New(slog.NewTextHandler(&log, nil)))
	conn := newScript([]byte("GET /planted HTTP/1.1\r\nHost: a\r\n\r\n"), 100)
	Server{Handler: http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { panic(r.RequestURI) })}.Serve(t.Context(), conn)
	equal(t, strings.Contains(log.String(), "panic"), true)
	equal(t, strings.Contains(log.String(), "planted"), false)
	equal(t, conn.writes, 0)
}

func TestEarlyRefusalOfBigUploadIsReadable(t *testing.T) {
	p := serve(t, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusForbidden) })
	p.send(post + "Content-Length: 8388608\r\n\r\n" + get + strings.Repeat("x", 8<<20-len(get)))
	p.expectLast("HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\nConnection: close\r\n\r\n")
}

func TestContinueIsSentOnce(t *testing.T) {
	for _, h := range []http.HandlerFunc{echo, func(w http.ResponseWriter, r *http.Request) {
		w.WriteHeader(http.StatusContinue)
		w.WriteHeader(http.StatusContinue)
		echo(w, r)
	}} {
		p := serve(t, h)
		p.send(post + "Expect: 100-continue\r\nContent-Length: 2\r\n\r\n")
		p.expect("HTTP/1.1 100 Continue\r\n\r\n")
		p.send("hi")
		p.expect(okHead + "Content-Length: 2\r\n\r\nhi")
	}
}

func TestBodyReadOutlivingItsHandlerFails(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		read := make(chan error, 1)
		p := serveOn(t.Context(), t, pipePair, Server{Handler: http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			go func() { _, err := io.ReadAll(r.Body); read <- err }()
			time.Sleep(time.Second)
		})})
		p.send(post + chunked + "\r\n1\r\na\r\n")
		p.expectLast(okHead + "Content-Length: 0\r\nConnection: close\r\n\r\n")
		equal(t, <-read != nil, true)
	})
}

func TestDepartedClientEndsTheCall(t *testing.T) {
	for _, request := range []string{get, get + get, post + "Content-Length: 2\r\n\r\nhi"} {
		p := serve(t, func(_ http.ResponseWriter, r *http.Request) {
			_, _ = io.ReadAll(r.Body)
			<-r.Context().Done()
		})
		p.send(request)
		must(t, p.Conn.(*socket.Conn).CloseWrite())
		p.expectLast("")
	}
}

func TestHalfClosedClientGetsAPromptAnswer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		conn := newScript([]byte(get), 100)
		Server{Handler: http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			time.Sleep(watchDelay / 2)
			equal(t, r.Context().Err(), nil)
		})}.Serve(t.Context(), conn)
		equal(t, conn.writes, 1)
	})
}

func TestRequestArrivingDuringAWatchIsKept(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := serveOn(t.Context(), t, pipePair, Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			time.Sleep(time.Second)
			echo(w, r)
		})})
		p.send(get)
		p.send(post + "Content-Length: 2\r\n\r\nhi")
		p.expect(okEmpty + okHead + "Content-Length: 2\r\n\r\nhi")
	})
}

func TestDrainClosesIdleAndFinishesBusy(t *testing.T) {
	drain, begin := context.WithCancel(t.Context())
	defer begin()
	s := Server{Drain: drain, Handler: http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPost {
			begin()
		}
	})}
	idle, busy := serveOn(t.Context(), t, tcpPair, s), serveOn(t.Context(), t, tcpPair, s)
	idle.send(get)
	idle.expect(okEmpty)
	busy.send(post + "\r\n")
	busy.expectLast(okHead + "Content-Length: 0\r\nConnection: close\r\n\r\n")
	idle.expectLast("")
}

func TestHijackKeepsBytesSentEarly(t *testing.T) {
	early := strings.Repeat("0123456789", 1000)
	p := serve(t, func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusOK)
		conn, rw, err := http.NewResponseController(w).Hijack()
		if err != nil {
			t.Error(err)
			return
		}
		equal(t, rw.Reader.Buffered() > 0, true)
		go func() { defer conn.Close(); _, _ = io.CopyN(conn, rw, int64(len(early))) }()
	})
	p.send("CONNECT a:443 HTTP/1.1\r\n\r\n" + early)
	p.expectLast(okHead + "\r\n" + early)
}

func TestPragmaAddsNoHeader(t *testing.T) {
	p := serve(t, func(w http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(w, r.Header.Get("Cache-Control")) })
	p.send(post + "Pragma: no-cache\r\n\r\n" + post + "Pragma: no-cache\r\ncache-control: x\r\n\r\n")
	p.expect(okEmpty + okHead + "Content-Length: 1\r\n\r\nx")
}

func TestBadTrailersFailTheBody(t *testing.T) {
	for trailer, ok := range map[string]bool{"X: 1\r\n\r\n": true, "X : 1\r\n\r\n": false, "planted\r\n\r\n": false, padded("", 2*readBufferSize): false} {
		var err error
		Server{Handler: http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			_, err = io.ReadAll(r.Body)
		})}.Serve(t.Context(), newScript([]byte(post+chunked+"\r\n0\r\n"+trailer), 100))
		equal(t, err == nil, ok)
		equal(t, errors.Is(err, errMalformedBody), !ok)
	}
}

func TestDeadlinesEndAStalledCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		errs := make(chan error, 2)
		p := serveOn(t.Context(), t, pipePair, Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			control := http.NewResponseController(w)
			time.AfterFunc(time.Minute, func() { _, _ = control.SetReadDeadline(expired), control.SetWriteDeadline(expired) })
			_, err := io.ReadAll(r.Body)
			errs <- err
			errs <- control.Flush()
		})})
		p.send(post + chunked + "\r\n")
		equal(t, isTimeout(<-errs), true)
		equal(t, isTimeout(<-errs), true)
	})
}

func TestContextCutsACallInProgress(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	p := serveOn(ctx, t, tcpPair, Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		cancel()
		echo(w, r)
	})})
	p.send(post + chunked + "\r\n")
	got, _ := p.rest()
	equal(t, got, "")
}
