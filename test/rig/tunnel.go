package rig

import (
	"bufio"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"testing"
	"time"
)

// Connect returns a connection on which the proxy has accepted a CONNECT to host.
func (p *Proxy) Connect(host string) net.Conn {
	p.t.Helper()
	conn, err := net.DialTimeout("tcp", p.Address, Patience)
	Check(p.t, err)
	p.t.Cleanup(func() { _ = conn.Close() })
	Check(p.t, conn.SetDeadline(time.Now().Add(Patience)))
	_, err = fmt.Fprintf(conn, "CONNECT %s HTTP/1.1\r\nHost: %[1]s\r\n\r\n", host)
	Check(p.t, err)
	response, err := http.ReadResponse(bufio.NewReader(conn), &http.Request{Method: http.MethodConnect})
	Check(p.t, err)
	Equal(p.t, "the answer to CONNECT", response.StatusCode, http.StatusOK)
	return conn
}

// Tunnel is HTTP/1.1 inside TLS, written by hand.
type Tunnel struct {
	*tls.Conn
	t      *testing.T
	host   string
	reader *bufio.Reader
}

// Tunnel opens a tunnel to an origin.
func (p *Proxy) Tunnel(o *Origin) *Tunnel {
	p.t.Helper()
	conn := tls.Client(p.Connect(o.Host), &tls.Config{RootCAs: p.Roots, ServerName: o.Name})
	Check(p.t, conn.Handshake())
	return &Tunnel{conn, p.t, o.Host, bufio.NewReader(conn)}
}

// Head is a request's head, with the tunnel's Host and then the given lines.
func (c *Tunnel) Head(method, target string, lines ...string) string {
	head := method + " " + target + " HTTP/1.1\r\nHost: " + c.host + "\r\n"
	for _, line := range lines {
		head += line + "\r\n"
	}
	return head + "\r\n"
}

// Send writes raw bytes.
func (c *Tunnel) Send(raw string) {
	c.t.Helper()
	_, err := io.WriteString(c, raw)
	Check(c.t, err)
}

// Reply reads the next answer, which is to a request with this method.
func (c *Tunnel) Reply(method string) Reply {
	c.t.Helper()
	response, err := http.ReadResponse(c.reader, &http.Request{Method: method})
	Check(c.t, err)
	return Finish(c.t, response)
}

// Call sends a request that has no body, and reads its answer.
func (c *Tunnel) Call(method, target string, lines ...string) Reply {
	c.t.Helper()
	c.Send(c.Head(method, target, lines...))
	return c.Reply(method)
}
