package mitm

import (
	"context"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"
)

// A slowReader is a client's socket that reads in small steps, and not at all while paused is locked.
type slowReader struct {
	net.Conn
	paused *sync.Mutex
}

func (s slowReader) Read(p []byte) (int, error) {
	time.Sleep(time.Millisecond)
	s.paused.Lock()
	s.paused.Unlock() //nolint:staticcheck // only waits
	return s.Conn.Read(p[:min(len(p), 8<<10)])
}

func TestSlowHTTP2ReaderGetsAllOfAnAnswerThatEndedDuringADrain(t *testing.T) {
	r, body := newRig(t), strings.Repeat("x", 256<<10)
	paused, closed := new(sync.Mutex), make(chan struct{})
	r.h2.server.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateClosed {
			close(closed)
		}
	}
	r.call = func(w http.ResponseWriter, req *http.Request) {
		_ = req.Context().Value(connKey{}).(*conn).Conn.Conn.(*net.TCPConn).SetWriteBuffer(1 << 20)
		paused.Lock()
		go func() { _ = r.Shutdown(t.Context()) }()
		_, _ = io.WriteString(w, body)
	}
	client := r.client(r.proxy(), true)
	client.Transport.(*http.Transport).DialContext = func(_ context.Context, _, addr string) (net.Conn, error) {
		c := r.dial(addr)
		return slowReader{c, paused}, c.(*net.TCPConn).SetReadBuffer(32 << 10)
	}
	go func() {
		select {
		case <-closed: // HTTP/2 is done with the connection, and the client has yet to read
		case <-t.Context().Done():
		}
		paused.Unlock()
	}()
	if got := summary(client.Get("https://" + host)); got != "200 "+body { // summary closes the body
		t.Errorf("got %.200q", got)
	}
	r.awaitOpen(0)
}
