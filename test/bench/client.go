//go:build linux

package main

import (
	"bufio"
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net"
	"net/http"
)

// A client reaches the origin through the proxy under test.
type client struct {
	address string
	host    string
	roots   *x509.CertPool
	tunnel  bool // whether to send CONNECT first
}

// dial returns a verified TLS connection that speaks protocol and closes when ctx ends.
func (c client) dial(ctx context.Context, protocol string) (net.Conn, error) {
	raw, err := new(net.Dialer).DialContext(ctx, "tcp", c.address)
	if err != nil {
		return nil, err
	}
	// With no session cache, every handshake is a full one.
	conn := tls.Client(raw, &tls.Config{
		ServerName:       c.host,
		RootCAs:          c.roots,
		MinVersion:       tls.VersionTLS13,
		CurvePreferences: []tls.CurveID{tls.X25519},
		NextProtos:       []string{protocol},
	})
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	if c.tunnel {
		if err := connect(raw, c.host+originPort); err != nil {
			return nil, fmt.Errorf("CONNECT: %w", err)
		}
	}
	if err := conn.Handshake(); err != nil {
		return nil, fmt.Errorf("handshake: %w", err)
	}
	if protocol == "h2" && conn.ConnectionState().NegotiatedProtocol != protocol {
		return nil, fmt.Errorf("the proxy does not offer %s", protocol)
	}
	return conn, nil
}

func connect(conn net.Conn, authority string) error {
	head := "CONNECT " + authority + " HTTP/1.1\r\nHost: " + authority + "\r\n\r\n"
	if _, err := io.WriteString(conn, head); err != nil {
		return err
	}
	reply, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		return err
	}
	if reply.StatusCode != http.StatusOK {
		return fmt.Errorf("got %q", reply.Status)
	}
	return nil
}

// A connection is a lean HTTP/1.1 client: the cheaper the load, the busier it keeps the proxy.
type connection struct {
	requests io.Writer
	replies  *bufio.Reader
}

func (c client) open(ctx context.Context) (*connection, error) {
	conn, err := c.dial(ctx, "http/1.1")
	if err != nil {
		return nil, err
	}
	return &connection{requests: conn, replies: bufio.NewReader(conn)}, nil
}

func (c *connection) send(p page) (*http.Response, error) {
	if _, err := c.requests.Write(p.head); err != nil {
		return nil, err
	}
	return http.ReadResponse(c.replies, nil)
}

func (c *connection) get(p page) error {
	reply, err := c.send(p)
	if err != nil {
		return err
	}
	return p.check(reply)
}
