package http1

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"net/url"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/postern-proxy/postern/internal/socket"
)

func dial(t testing.TB, connect pair) (*ClientConn, *peer) {
	near, far := connect(t)
	return NewClientConn(near), newPeer(t, far)
}

func request(ctx context.Context, method string, body io.Reader) *http.Request {
	req, _ := http.NewRequestWithContext(ctx, method, "http://a/", body)
	return req
}

type result struct {
	resp *http.Response
	body string
	err  error
}

// start makes a whole call in the background.
func start(c *ClientConn, req *http.Request) <-chan result {
	done := make(chan result, 1)
	go func() {
		resp, err := c.RoundTrip(req)
		var body []byte
		if err == nil {
			body, err = io.ReadAll(resp.Body)
			_ = resp.Body.Close()
		}
		done <- result{resp, string(body), err}
	}()
	return done
}

func answerWith(t *testing.T, answer string) (*ClientConn, result) {
	c, origin := dial(t, tcpPair)
	done := start(c, request(t.Context(), "GET", nil))
	origin.expect(get)
	_, _ = io.WriteString(origin, answer) // the client may hang up on it
	_ = origin.Close()
	return c, <-done
}

func TestRequestGoesOutByteForByte(t *testing.T) {
	odd := request(t.Context(), "GET", nil)
	odd.URL = &url.URL{Opaque: "//a%2F..|c?b=2&a=%2F;c"}
	odd.Header = http.Header{"Content-Length": {"7"}, "transfer-encoding": {"chunked"}, "Host": {"b"}}
	trailing := request(t.Context(), "POST", iotest.OneByteReader(strings.NewReader("hi")))
	trailing.Trailer = http.Header{"X": {"1"}, "Authorization": {"no"}}
	c, origin := dial(t, tlsPair)
	for want, req := range map[string]*http.Request{
		"GET //a%2F..|c?b=2&a=%2F;c HTTP/1.1\r\nHost: a\r\n\r\n":                   odd,
		post + "Content-Length: 0\r\n\r\n":                                         request(t.Context(), "POST", nil),
		post + "Content-Length: 2\r\n\r\nhi":                                       request(t.Context(), "POST", strings.NewReader("hi")),
		post + chunked + "Trailer: X\r\n\r\n1\r\nh\r\n1\r\ni\r\n0\r\nX: 1\r\n\r\n": trailing,
	} {
		done := start(c, req)
		origin.expect(want)
		origin.send(okEmpty)
		must(t, (<-done).err)
		equal(t, c.Alive(), true)
	}
}

func TestInvalidRequestIsNotSent(t *testing.T) {
	for _, spoil := range []func(*http.Request){
		func(r *http.Request) { r.URL.Opaque = "/ HTTP/1.1\r\nX:" },
		func(r *http.Request) { r.Host = "a\r\nX: 1" },
		func(r *http.Request) { r.Method = "GET /" },
		func(r *http.Request) { r.Header.Set("X", "1\n") },
		func(r *http.Request) { r.ContentLength = 1 },
	} {
		conn, req := newScript(nil, 1), request(t.Context(), "GET", nil)
		spoil(req)
		equal(t, (<-start(NewClientConn(conn), req)).err, errInvalidRequest)
		equal(t, conn.writes, 0)
	}
}

func TestOnlyACleanAnswerLeavesTheConnectionReusable(t *testing.T) {
	const hint = "HTTP/1.1 103 Early Hints\r\n\r\n"
	for name, c := range map[string]struct {
		answer   string
		err      error
		reusable bool
	}{
		"clean":          {okEmpty, nil, true},
		"stray bytes":    {okEmpty + "x", nil, false},
		"304 with body":  {"HTTP/1.1 304 x\r\nContent-Length: 1\r\n\r\nx", nil, false},
		"until close":    {okHead + "\r\nhi", nil, false},
		"cut":            {okHead + "Content-Length: 3\r\n\r\nhi", io.ErrUnexpectedEOF, false},
		"cut chunks":     {okHead + chunked + "\r\n2\r\nhi\r\n", io.ErrUnexpectedEOF, false},
		"nothing":        {"", io.ErrUnexpectedEOF, false},
		"not HTTP":       {"planted\r\n", errMalformedResponse, false},
		"both framings":  {okHead + chunked + "Content-Length: 5\r\n\r\n0\r\n\r\n", errMalformedResponse, false},
		"largest head":   {padded(okHead+"Content-Length: 0\r\n", maxResponseHead), nil, true},
		"head too large": {padded(okHead, maxResponseHead+1), errHeadTooLarge, false},
		"most hints":     {strings.Repeat(hint, maxInterim) + okEmpty, nil, true},
		"too many hints": {strings.Repeat(hint, maxInterim+1) + okEmpty, errTooManyInterim, false},
		"unasked 101":    {"HTTP/1.1 101 x\r\n\r\n", errUnexpectedSwitch, false},
	} {
		t.Run(name, func(t *testing.T) {
			conn, got := answerWith(t, c.answer)
			equal(t, got.err, c.err)
			equal(t, conn.Reusable(), c.reusable)
		})
	}
}

func TestAnswerKeepsItsOwnHeadersAndTrailers(t *testing.T) {
	_, got := answerWith(t, okHead+"Pragma: no-cache\r\nConnection: close, X-Hop\r\n"+chunked+"\r\n2\r\nhi\r\n0\r\nX: 1\r\n\r\n")
	must(t, got.err)
	equal(t, got.body, "hi")
	equal(t, got.resp.Header.Get("Cache-Control"), "")
	equal(t, got.resp.Header.Get("Connection"), "close, X-Hop")
	equal(t, got.resp.Trailer.Get("X"), "1")
}

func TestFailedBodyNeverLooksLikeAWholeUpload(t *testing.T) {
	broken := errors.New("broken")
	for _, c := range []struct {
		length int64
		end    error
		want   error
	}{{-1, broken, broken}, {2, broken, broken}, {1, io.EOF, errBodyLength}, {3, io.EOF, errBodyLength}} {
		conn, origin := dial(t, tcpPair)
		req := request(t.Context(), "POST", io.MultiReader(strings.NewReader("hi"), iotest.ErrReader(c.end)))
		req.ContentLength = c.length
		equal(t, (<-start(conn, req)).err, c.want)
		got, err := http.ReadRequest(origin.r)
		if err == nil {
			_, err = io.ReadAll(got.Body)
		}
		equal(t, err != nil, true)
	}
}

func TestEarlyAnswerEndsTheUpload(t *testing.T) {
	stalled, _ := io.Pipe()
	for _, body := range []io.Reader{stalled, strings.NewReader(strings.Repeat("x", 32<<20))} {
		c, origin := dial(t, tcpPair)
		req := request(t.Context(), "POST", body)
		req.ContentLength = max(req.ContentLength, 2)
		done := start(c, req)
		origin.expect(post)
		origin.send("HTTP/1.1 413 x\r\nContent-Length: 2\r\n\r\nno")
		got := <-done
		must(t, got.err)
		equal(t, got.body, "no")
		equal(t, c.Reusable(), false)
	}
}

func TestExpectHoldsTheBody(t *testing.T) {
	for first, wait := range map[string]time.Duration{"HTTP/1.1 100 Continue\r\n\r\n": 0, "HTTP/1.1 103 x\r\n\r\n": continueTimeout, okEmpty: -1} {
		synctest.Test(t, func(t *testing.T) {
			c, origin := dial(t, pipePair)
			body, interim := strings.NewReader("hi"), 0
			ctx := httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{
				Got1xxResponse: func(int, textproto.MIMEHeader) error { interim++; return nil },
			})
			req := request(ctx, "POST", body)
			req.Header.Set("Expect", "100-continue")
			done, began := start(c, req), time.Now()
			origin.expect(post + "Expect: 100-continue\r\nContent-Length: 2\r\n\r\n")
			origin.send(first)
			if wait < 0 {
				must(t, (<-done).err)
				time.Sleep(2 * continueTimeout)
				equal(t, body.Len(), 2)
				equal(t, c.Reusable(), false)
				return
			}
			origin.expect("hi")
			equal(t, time.Since(began), wait)
			origin.send(okEmpty)
			must(t, (<-done).err)
			equal(t, interim, 1)
		})
	}
}

func TestContextEndsAWaitingCall(t *testing.T) {
	for _, sofar := range []string{"", okHead + chunked + "\r\n"} {
		c, origin := dial(t, tcpPair)
		ctx, cancel := context.WithCancel(t.Context())
		done := start(c, request(ctx, "GET", nil))
		origin.expect(get)
		origin.send(sofar)
		cancel()
		equal(t, (<-done).err, context.Canceled)
		equal(t, c.Reusable(), false)
	}
}

func TestAliveTellsTicketsFromAnEnd(t *testing.T) {
	for _, spoil := range []func(net.Conn) error{
		func(c net.Conn) error { return c.(*tls.Conn).CloseWrite() },
		func(c net.Conn) error { return socket.Of(c).Close() },
		func(c net.Conn) error { _, err := c.Write([]byte("x")); return err },
	} {
		c, origin := dial(t, tlsPair)
		awaitArrival := func() {
			for silent := true; silent; silent, _ = socketSilent(c.conn) {
				time.Sleep(time.Millisecond)
			}
		}
		awaitArrival()
		equal(t, c.Alive(), true)
		must(t, spoil(origin.Conn))
		awaitArrival()
		equal(t, c.Alive(), false)
	}
}

func TestSwitchedConnectionCarriesBothWays(t *testing.T) {
	c, origin := dial(t, tcpPair)
	req := request(t.Context(), "GET", nil)
	req.Header.Set("Upgrade", "websocket")
	origin.send("HTTP/1.1 101 x\r\n\r\nearly")
	resp, err := c.RoundTrip(req)
	must(t, err)
	_, err = io.CopyN(resp.Body.(io.Writer), resp.Body, 5)
	must(t, err)
	must(t, resp.Body.Close())
	origin.expectLast("GET / HTTP/1.1\r\nHost: a\r\nUpgrade: websocket\r\n\r\nearly")
	equal(t, c.Reusable(), false)
}

// relay passes calls to c, flushing as they arrive.
func relay(c *ClientConn) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		resp, err := c.RoundTrip(r)
		if err != nil {
			panic(http.ErrAbortHandler)
		}
		defer resp.Body.Close()
		for p := make([]byte, 64); err == nil; w.(http.Flusher).Flush() {
			var n int
			n, err = resp.Body.Read(p)
			_, _ = w.Write(p[:n])
		}
	}
}

func TestDuplexThroughBothLegs(t *testing.T) {
	c, origin := dial(t, tlsPair)
	p := serve(t, relay(c))
	p.send(post + chunked + "\r\n1\r\na\r\n")
	origin.expect(post + chunked + "\r\n1\r\na\r\n")
	origin.send(okHead + chunked + "\r\n1\r\nb\r\n")
	p.expect(okHead + chunked + "Connection: close\r\n\r\n1\r\nb\r\n")
	p.send("0\r\nX: 1\r\n\r\n")
	origin.expect("0\r\nX: 1\r\n\r\n")
	origin.send("0\r\n\r\n")
	p.expectLast("0\r\n\r\n")
}

func TestHeadAndSmallBodyShareOneWrite(t *testing.T) {
	const ok = okHead + "Content-Length: 2\r\n\r\nhi"
	origin := newScript([]byte(ok), 100)
	client := newScript([]byte(post+"Content-Length: 2000\r\n\r\n"+strings.Repeat("x", 2000)), 4096)
	Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(w, (<-start(NewClientConn(origin), r)).body)
	})}.Serve(t.Context(), client)
	equal(t, origin.writes, 1)
	equal(t, client.writes, 1)
}

func BenchmarkCallOverLoopback(b *testing.B) {
	body := make([]byte, 1024)
	p := serve(b, func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(body) })
	c, req := NewClientConn(p.Conn), request(b.Context(), "GET", nil)
	b.ReportAllocs()
	for b.Loop() {
		resp, err := c.RoundTrip(req)
		if err == nil {
			_, err = io.Copy(io.Discard, resp.Body)
		}
		if err != nil || !c.Alive() {
			b.Fatal("the call failed or spent the connection: ", err)
		}
	}
}
