//go:build endurance && linux

package endurance

import (
	"bufio"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/postern-proxy/postern/test/rig"
)

// crowd is the connections of the sandboxes that cause an overload.
type crowd struct {
	site      *site
	sandboxes int

	mu    sync.Mutex
	conns []net.Conn
}

func (s *site) crowd(sandboxes int) *crowd {
	c := &crowd{site: s, sandboxes: sandboxes}
	s.t.Cleanup(c.leave)
	return c
}

// each does something n times, a few at once.
func (c *crowd) each(n int, do func(i int) error) {
	c.site.t.Helper()
	group, ctx := errgroup.WithContext(context.Background())
	group.SetLimit(16)
	for i := 0; i < n && ctx.Err() == nil; i++ {
		group.Go(func() error { return do(i) })
	}
	rig.Check(c.site.t, group.Wait())
}

// dial connects from one of the sandboxes, with little room for what it does not read.
func (c *crowd) dial(i int) (net.Conn, error) {
	dialer := net.Dialer{
		Timeout:   rig.Patience,
		LocalAddr: &net.TCPAddr{IP: net.IPv4(127, 0, 0, byte(10+i%c.sandboxes))},
		Control:   func(_, _ string, raw syscall.RawConn) error { return raw.Control(narrow) },
	}
	conn, err := dialer.Dial("tcp", c.site.Address)
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.conns = append(c.conns, conn)
	return conn, conn.SetDeadline(time.Now().Add(2 * rig.Patience))
}

// narrow keeps the kernel from taking in megabytes for each stalled connection, as loopback's large segments let it.
func narrow(fd uintptr) {
	_ = syscall.SetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_RCVBUF, 16<<10)
	_ = syscall.SetsockoptInt(int(fd), syscall.IPPROTO_TCP, syscall.TCP_MAXSEG, 1400)
}

func (c *crowd) connect(i int, host string) (net.Conn, error) {
	conn, err := c.dial(i)
	if err != nil {
		return nil, err
	}
	if _, err := fmt.Fprintf(conn, "CONNECT %s HTTP/1.1\r\nHost: %[1]s\r\n\r\n", host); err != nil {
		return nil, err
	}
	_, err = http.ReadResponse(bufio.NewReader(conn), &http.Request{Method: http.MethodConnect})
	return conn, err
}

// secure opens a tunnel, shakes hands and sends text.
func (c *crowd) secure(i int, host, text string, protocols ...string) (net.Conn, error) {
	conn, err := c.connect(i, host)
	if err != nil {
		return nil, err
	}
	name, _, _ := net.SplitHostPort(host)
	secure := tls.Client(conn, &tls.Config{
		RootCAs: c.site.Roots, ServerName: name, NextProtos: protocols, CurvePreferences: []tls.CurveID{tls.X25519},
	})
	_, err = io.WriteString(secure, text)
	return secure, err
}

// get makes a call on a new connection, and reads the head of the answer.
func (c *crowd) get(i int, host, path string, status int) (net.Conn, error) {
	conn, err := c.secure(i, host, head("GET", host, path)+"\r\n")
	if err != nil {
		return nil, err
	}
	return conn, wantStatus(bufio.NewReader(conn), status)
}

func wantStatus(from *bufio.Reader, status int) error {
	response, err := http.ReadResponse(from, nil)
	if err == nil && response.StatusCode != status {
		return fmt.Errorf("got %s, want %d", response.Status, status)
	}
	return err
}

// head is a request's head but for its empty line.
func head(method, host, path string) string {
	return method + " " + path + " HTTP/1.1\r\nHost: " + host + "\r\n"
}

func (c *crowd) leave() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, conn := range c.conns {
		_ = conn.Close()
	}
	c.conns = nil
}
