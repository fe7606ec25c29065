package gateway_test

import (
	"crypto/rand"
	"io"
	"net"
	"net/netip"
	"strings"
	"sync"
	"testing"
	"time"
)

const (
	// patience bounds the wait for what must happen.
	patience = 30 * time.Second
	// quiet is the wait for what must not. A slow machine cannot fail a test by it.
	quiet = 300 * time.Millisecond
)

// sink is a listener that keeps whatever reaches it, so that a leak shows even
// if no answer could get back.
type sink struct {
	network, address string

	mu       sync.Mutex
	received strings.Builder
	accepted []net.Conn
}

// newSink listens in the namespace that enter leads to. A network such as
// ip4:253 takes no port.
func newSink(t *testing.T, enter func(func()), network string, addr netip.Addr, port uint16) *sink {
	t.Helper()
	s := &sink{network: network, address: netip.AddrPortFrom(addr, port).String()}
	if port == 0 {
		s.address = addr.String()
	}
	enter(func() {
		if network == "tcp" {
			listener, err := net.Listen(network, s.address)
			must(t, err)
			t.Cleanup(func() { listener.Close() })
			go s.accept(listener)
			return
		}
		conn, err := net.ListenPacket(network, s.address)
		must(t, err)
		t.Cleanup(func() { conn.Close() })
		go s.keep(conn.(io.Reader))
	})
	return s
}

func (s *sink) String() string { return s.network + " " + s.address }

func (s *sink) accept(listener net.Listener) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		s.mu.Lock()
		s.accepted = append(s.accepted, conn)
		s.mu.Unlock()
		go s.keep(conn)
	}
}

func (s *sink) keep(from io.Reader) { _, _ = io.Copy(s, from) }

func (s *sink) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.received.Write(p)
}

// speak sends a byte on each TCP connection that the sink has accepted.
func (s *sink) speak() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, conn := range s.accepted {
		_, _ = conn.Write([]byte{0}) // some have been reset
	}
}

func (s *sink) has(token string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return strings.Contains(s.received.String(), token)
}

// probe is one flow from a host to a sink. Its conn is nil if it did not connect.
type probe struct {
	to   *sink
	conn net.Conn
}

type probes []probe

func (h host) dial(dialer net.Dialer, sinks ...*sink) probes {
	var all probes
	h.inside(func() {
		for _, to := range sinks {
			conn, err := dialer.Dial(to.network, to.address)
			if err == nil {
				h.t.Cleanup(func() { conn.Close() })
			}
			all = append(all, probe{to, conn})
		}
	})
	return all
}

func (all probes) send(token string) {
	for _, p := range all {
		if p.conn != nil {
			_, _ = p.conn.Write([]byte(token)) // only what arrives counts
		}
	}
}

func (all probes) wantArrival(t *testing.T, when string) {
	t.Helper()
	token := rand.Text()
	giveUp := time.Now().Add(patience)
	for _, p := range all {
		for !p.to.has(token) {
			if time.Now().After(giveUp) {
				t.Fatalf("%s, nothing reached %v", when, p.to)
			}
			probes{p}.send(token)
			time.Sleep(5 * time.Millisecond)
		}
	}
}

func (all probes) wantNoArrival(t *testing.T, when string) {
	t.Helper()
	token := rand.Text()
	all.send(token)
	time.Sleep(quiet)
	for _, p := range all {
		if p.to.has(token) {
			t.Errorf("%s, data reached %v", when, p.to)
		}
	}
}
