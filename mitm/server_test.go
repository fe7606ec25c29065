package mitm

import (
	"context"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"syscall"
	"testing"

	"go.uber.org/goleak"

	"github.com/postern-proxy/postern/internal/socket"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// hijack switches protocols and hands the connection to the test.
func hijack(taken chan<- net.Conn) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		c, _, _ := http.NewResponseController(w).Hijack()
		must(io.WriteString(c, "HTTP/1.1 101 Switching Protocols\r\n\r\n"))
		taken <- c
	}
}

func TestConnectionLimitsHoldUntilAHijackedConnectionCloses(t *testing.T) {
	r, taken := newRig(t), make(chan net.Conn, 1)
	r.call, r.conns.budget = hijack(taken), 3 // one connection and its call
	addr := r.transparent()
	for range 2 {
		want(t, exchange(r.secure(r.dial(addr), host), get), "101 ")
		r.dial(addr)
		want(t, <-r.dropped, errSourceFull)
		c := <-taken
		_, _ = c.Close(), c.Close()
		want(t, r.awaitQuiet(t.Context()), nil)
	}
	want(t, len(r.conns.shares), 0)
}

// fill adds connections from a source until one is refused, and counts the others.
func fill(table *connTable, who owner) (added int) {
	for table.add(new(conn), who) == nil {
		added++
	}
	return added
}

func TestNeitherOneSandboxNorStrangersCanCrowdOutAnother(t *testing.T) {
	want(t, fill(newConnTable(1<<16), owner{source: local}), maxPerSandbox)
	want(t, fill(newConnTable(1<<16), stranger), maxStrangers)

	table, greedy, other := newConnTable(200), new(conn), new(conn)
	want(t, table.add(greedy, owner{source: local}), nil)
	fill(table, stranger)
	for table.take(greedy.share) == nil { // as HTTP/2 streams would
		continue
	}
	want(t, table.add(other, owner{source: local.Next()}), nil)
	want(t, table.take(other.share), nil)
	for source := local.Next(); fill(table, owner{source: source}) > 0; {
		source = source.Next()
	}
	want(t, table.held.Load(), 200)
}

func TestUnprovenConnectionsLeaveRoomAndMoveToTheirSandbox(t *testing.T) {
	table, c, late := newConnTable(1<<16), new(conn), new(conn)
	waiting, proven := owner{source: local, unproven: true}, owner{caller: "job"}
	want(t, table.add(c, waiting), nil)
	want(t, fill(table, waiting), maxPerSandbox-1)
	want(t, table.move(c, proven), nil)
	want(t, table.add(late, waiting), nil)
	want(t, fill(table, proven), maxPerSandbox-1)
	want(t, table.move(late, proven), errSourceFull)

	want(t, fill(table, owner{source: local.Next(), unproven: true}), maxPerSandbox)
	want(t, fill(table, owner{source: local.Next().Next(), unproven: true}), 0)
	want(t, fill(table, owner{source: local}), maxPerSandbox)
}

func TestHalfClosedClientsAreReleased(t *testing.T) {
	r := newRig(t)
	proxy := r.proxy()
	for range 100 {
		c := r.tunnel(proxy, host+":443")
		want(t, r.secure(c, host).HandshakeContext(t.Context()), nil)
		want(t, socket.Wrap(c).CloseWrite(), nil)
	}
	r.awaitOpen(0)
}

// A starvedListener is out of descriptors for its first few accepts.
type starvedListener struct {
	net.Listener
	failures int
}

func (l *starvedListener) Accept() (net.Conn, error) {
	if l.failures--; l.failures >= 0 {
		return nil, &net.OpError{Op: "accept", Err: os.NewSyscallError("accept", syscall.EMFILE)}
	}
	return l.Listener.Accept()
}

func TestAcceptOutlastsAShortageButNotAClosedListener(t *testing.T) {
	r := newRig(t)
	want(t, exchange(r.dial(r.serve(r.ServeProxy, &starvedListener{loopback(), 3})), get), "200 HTTP/1.1 /")
	closed := loopback()
	_ = closed.Close()
	if r.ServeProxy(closed) == nil {
		t.Error("a closed listener is no error")
	}
}

func TestShutdownClosesIdleConnectionsAndWaitsForCalls(t *testing.T) {
	r, finish := newRig(t), make(chan struct{})
	r.call = func(http.ResponseWriter, *http.Request) { <-finish }
	proxy, answers := r.proxy(), make(chan string)
	for _, h2 := range []bool{false, true} {
		go func() { answers <- summary(r.client(proxy, h2).Get("https://" + host)) }() // summary does
		<-r.arrived
	}
	r.dial(proxy)
	r.tunnel(proxy, host+":443")
	want(t, r.secure(r.tunnel(proxy, host+":443"), host).HandshakeContext(t.Context()), nil)
	r.awaitOpen(5)

	done := make(chan error, 1)
	go func() { done <- r.Shutdown(t.Context()) }()
	r.awaitOpen(2)
	want(t, len(done), 0)
	close(finish)
	want(t, <-answers+<-answers, "200 200 ")
	want(t, <-done, nil)
	want(t, len(r.dropped), 0)
}

func TestShutdownCutsWhatIsLeftAndNoCutLooksComplete(t *testing.T) {
	r, taken := newRig(t), make(chan net.Conn, 1)
	r.call = func(w http.ResponseWriter, req *http.Request) {
		if req.URL.Path == "/" {
			hijack(taken)(w, req)
			return
		}
		must(io.WriteString(w, "part"))
		_ = http.NewResponseController(w).Flush()
		<-req.Context().Done()
	}
	proxy, answers := r.proxy(), make(chan string)
	hijacked := r.secure(r.tunnel(proxy, host+":443"), host)
	want(t, exchange(hijacked, get), "101 ")
	go func() { answers <- exchange(r.dial(proxy), "GET /until-close HTTP/1.0\r\nHost: a.test\r\n\r\n") }()
	go func() { answers <- summary(r.client(proxy, true).Get("https://" + host + "/stream")) }() // summary does
	for range 3 {
		<-r.arrived
	}

	over, cancel := context.WithCancel(t.Context())
	cancel()
	want(t, r.Shutdown(over), context.Canceled)
	want(t, r.Open(), 0)
	for _, answer := range []string{<-answers, <-answers} {
		if !strings.HasPrefix(answer, "error") {
			t.Errorf("a cut call ended as %q", answer)
		}
	}
	if _, err := io.ReadAll(hijacked); err == nil || os.IsTimeout(err) {
		t.Errorf("the hijacked connection ended with %v", err)
	}
}
