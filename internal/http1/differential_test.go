package http1

import (
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

// script is a connection whose peer sends fixed bytes, step at a time, and then half-closes.
type script struct {
	input  *bytes.Reader
	step   int
	writes int
	closed chan struct{}
	once   sync.Once
}

func newScript(input []byte, step int) *script {
	return &script{input: bytes.NewReader(input), step: step, closed: make(chan struct{})}
}

func (s *script) Read(p []byte) (int, error)     { return s.input.Read(p[:min(len(p), s.step)]) }
func (s *script) Write(p []byte) (int, error)    { s.writes++; return len(p), nil }
func (s *script) Close() error                   { s.once.Do(func() { close(s.closed) }); return nil }
func (*script) LocalAddr() net.Addr              { return &net.TCPAddr{} }
func (*script) RemoteAddr() net.Addr             { return &net.TCPAddr{} }
func (*script) SetDeadline(time.Time) error      { return nil }
func (*script) SetReadDeadline(time.Time) error  { return nil }
func (*script) SetWriteDeadline(time.Time) error { return nil }

// oneConn is a listener that accepts a script, and fails once that is closed.
type oneConn struct {
	*script
	accepted bool
}

func (l *oneConn) Addr() net.Addr { return l.LocalAddr() }

func (l *oneConn) Accept() (net.Conn, error) {
	if !l.accepted {
		l.accepted = true
		return l.script, nil
	}
	<-l.closed
	return nil, net.ErrClosed
}

// accepted describes each request that reached a handler with a whole body.
type accepted []string

func (a *accepted) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		panic(http.ErrAbortHandler)
	}
	if r.Header["Pragma"] != nil {
		r.Header.Del("Cache-Control") // http.Server makes one up
	}
	*a = append(*a, fmt.Sprintf("%q %q %q %q %q %d %q %q", r.Method, r.RequestURI, r.Proto, r.Host, r.Header, r.ContentLength, body, r.Trailer))
	w.WriteHeader(http.StatusNotFound) // a 200 would end HTTP after a CONNECT
}

// compare fails unless what this engine accepts is a prefix of what http.Server accepts.
func compare(t *testing.T, input []byte, step int) (ours, theirs accepted) {
	Server{Handler: &ours}.Serve(t.Context(), newScript(input, step))
	std := http.Server{Handler: &theirs, MaxHeaderBytes: maxRequestHead, DisableGeneralOptionsHandler: true}
	_ = std.Serve(&oneConn{script: newScript(input, step)})
	if len(ours) > len(theirs) || !slices.Equal(ours, theirs[:len(ours)]) {
		t.Fatalf("input %q\n  ours: %s\ntheirs: %s", input, ours, theirs)
	}
	return ours, theirs
}

func pick(r *rand.Rand, from ...string) string { return from[r.IntN(len(from))] }

func wellFormed(r *rand.Rand) string {
	head := pick(r, "GET", "HEAD", "POST", "PUT", "OPTIONS", "M-X") + " " +
		pick(r, "/", "/a%2Fb?c=|;", "//x/../y", "http://a/x", "*") + " HTTP/1.1\r\n" + pick(r, "Host: a\r\n", "hOsT:a \r\n")
	for range r.IntN(4) {
		head += pick(r, "X: 1", "x:", "Y: \xff\t1", "Pragma: no-cache", "Connection: keep-alive", "Big: "+strings.Repeat("b", 5000)) + "\r\n"
	}
	body := pick(r, "x", get, "0\r\n\r\n", strings.Repeat("y", 4500))
	expect := pick(r, "", "", "Expect: 100-continue\r\n")
	return head + pick(r, "\r\n",
		fmt.Sprintf("%sContent-Length: %d\r\n\r\n%s", expect, len(body), body),
		fmt.Sprintf("%s%s%s\r\n%x%s\r\n%s\r\n0\r\n%s\r\n", expect, chunked, pick(r, "", "Trailer: T\r\n"), len(body), pick(r, "", ";e=1"), body, pick(r, "", "T: 1\r\n")))
}

var oddLines = []string{
	"Content-Length: 0", "Content-Length: 5", "Content-Length: +1", "Content-Length: 1, 1", "Content-Length:", "Content-Length : 1",
	"Transfer-Encoding: chunked", "Transfer-Encoding: identity", "Transfer-Encoding: gzip, chunked", "Transfer-Encoding : chunked",
	"Transfer-Encoding:\r\n chunked", "Transfer-Encoding: \vchunked", "X: a\rContent-Length: 1", "X: a\nContent-Length: 1",
	"Host: b", "Host:", " folded", "\t", ": x", "no colon", "Expect: x", "Expect:", "Connection: close", "Trailer: Content-Length", "",
}

func spoiled(r *rand.Rand, s string) string {
	at := r.IntN(min(len(s), 150) + 1)
	switch r.IntN(6) {
	case 0:
		return s[:at] + pick(r, "\r", "\n", " ", "\t", "\x00", ":", "\r\n", "\x7f", "@", "0") + s[at:]
	case 1:
		return s[:at] + s[min(len(s), at+1+r.IntN(3)):]
	case 2:
		return strings.Replace(s, "HTTP/1.1", pick(r, "HTTP/1.0", "HTTP/1.0\r\nConnection: keep-alive", "HTTP/2.0", "HTTP/0.9", "HTTP/1.2", "http/1.1"), 1)
	case 3:
		return pick(r, "\r\n"+s, "\r\n\r\n\n"+s, s[:r.IntN(len(s)+1)], strings.ReplaceAll(s, "\r\n", "\n"), strings.Replace(s, "Host: a\r\n", "", 1), "CONNECT a:1 HTTP/1.1\r\n"+s[at:])
	default:
		lines := strings.SplitAfter(s, "\n")
		return strings.Join(slices.Insert(lines, r.IntN(len(lines))+1, pick(r, oddLines...)+"\r\n"), "")
	}
}

func generate(seed uint64, spoil bool) (input []byte, requests, step int) {
	r := rand.New(rand.NewPCG(seed, 1))
	requests = 1 + r.IntN(4)
	for range requests {
		s := wellFormed(r)
		for spoil && r.IntN(2) == 0 {
			s = spoiled(r, s)
		}
		input = append(input, s...)
	}
	return input, requests, []int{7, 100, 1 << 20}[r.IntN(3)]
}

func TestAgreesWithHTTPServerOnWellFormedRequests(t *testing.T) {
	for seed := range uint64(1000) {
		input, requests, step := generate(seed, false)
		if ours, _ := compare(t, input, step); len(ours) != requests {
			t.Fatalf("accepted %d of %d requests in %q", len(ours), requests, input)
		}
	}
}

func TestNeverMoreLenientThanHTTPServer(t *testing.T) {
	stricter := 0
	for seed := range uint64(5000) {
		input, _, step := generate(seed, true)
		if ours, theirs := compare(t, input, step); len(ours) < len(theirs) {
			stricter++
		}
	}
	if stricter == 0 {
		t.Error("no input told the two servers apart, so the generator misses the smuggling shapes")
	}
}

func FuzzNeverMoreLenientThanHTTPServer(f *testing.F) {
	for _, line := range oddLines {
		f.Add([]byte(post+line+"\r\n\r\n0\r\n\r\n"+get), uint8(255))
		f.Add([]byte(post+chunked+"\r\n1\r\na\r\n0\r\n"+line+"\r\n\r\n"+get), uint8(3))
	}
	f.Fuzz(func(t *testing.T, input []byte, step uint8) { compare(t, input, int(step)+1) })
}
