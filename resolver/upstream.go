package resolver

import (
	"bufio"
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"unicode"

	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/internal/socket"
	"github.com/postern-proxy/postern/rules"
)

const (
	keyProxy     = "upstream.proxy"
	keyProxyAuth = "upstream.proxy_auth_file"

	maxProxyHead  = 32 << 10
	maxProxyLogin = 4 << 10
)

// upstreamProxy is a corporate proxy. It is told addresses and never names, so it has no lookup of its own to be misled by.
type upstreamProxy struct {
	rules.Target
	authFile string
}

// parseUpstreamProxy returns nil if the config names no proxy.
func parseUpstreamProxy(up rules.Upstream) (*upstreamProxy, error) {
	if up.Proxy == nil {
		return nil, nil // none is the default
	}
	secure := up.Proxy.Scheme == "https"
	target, err := rules.ParseTarget(up.Proxy.Host, secure)
	if err != nil || !secure && up.Proxy.Scheme != "http" {
		return nil, errors.New(keyProxy + ": not an http or https URL with a valid host and port")
	}
	return &upstreamProxy{target, up.ProxyAuthFile}, nil
}

// proxyHop is what one dial knows of the proxy.
type proxyHop struct {
	dialer        *dialer
	addrs         []netip.Addr
	authorization string // a whole header line, or nothing
}

// hopFor returns nil if none of a target's vetted addresses goes through a proxy.
func (d *dialer) hopFor(ctx context.Context, gd *guard, addrs []netip.Addr) (*proxyHop, error) {
	if d.proxy == nil || !slices.ContainsFunc(addrs, func(addr netip.Addr) bool { return !gd.opens(addr) }) {
		return nil, nil // a direct dial
	}
	own, err := d.names.lookup(ctx, d.proxy.Host.String())
	if err != nil {
		return nil, proxyFailed(keyProxy, "its name did not resolve")
	}
	// vet looks up reserved names only for addresses that are not public, and the proxy's may be.
	if gd.grant.Target().Port == d.proxy.Port {
		gd.reserved = append(gd.reserved, own...)
		if err := gd.checkAll(addrs); err != nil {
			return nil, err
		}
	}
	authorization, err := d.proxy.authorization()
	if err != nil {
		return nil, err
	}
	return &proxyHop{d, dialOrder(own), authorization}, nil
}

// authorization reads the file anew, so that a rotated password needs no restart.
func (p *upstreamProxy) authorization() (string, error) {
	if p.authFile == "" {
		return "", nil
	}
	file, err := os.OpenFile(p.authFile, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return "", proxyFailed(keyProxyAuth, "its login file cannot be opened")
	}
	defer func() { _ = file.Close() }()
	buf := make([]byte, maxProxyLogin)
	n, err := file.ReadAt(buf, 0) // fails on a FIFO, where a plain read could wait
	if !errors.Is(err, io.EOF) {
		return "", proxyFailed(keyProxyAuth, "its login file is not a regular file under 4 KiB")
	}
	login := strings.Trim(strings.TrimPrefix(string(buf[:n]), "\ufeff"), "\r\n")
	if !strings.Contains(login, ":") || strings.ContainsFunc(login, unicode.IsControl) {
		return "", proxyFailed(keyProxyAuth, "its login file does not hold one line of user:password")
	}
	return "Proxy-Authorization: Basic " + base64.StdEncoding.EncodeToString([]byte(login)) + "\r\n", nil
}

// dial returns a connection that the proxy has joined to an address.
func (h *proxyHop) dial(ctx context.Context, gd *guard, to netip.AddrPort) (net.Conn, error) {
	if err := gd.check(to); err != nil {
		return nil, err
	}
	conn, err := h.reach(ctx)
	if err != nil {
		return nil, err
	}
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	err = h.connect(conn, to)
	if !stop() {
		return nil, ctx.Err()
	}
	if err != nil {
		_ = conn.Close()
		return nil, err
	}
	return conn, nil
}

// reach connects to the proxy itself, which the operator named and so may have any address.
func (h *proxyHop) reach(ctx context.Context) (net.Conn, error) {
	d := h.dialer
	conn, err := race(ctx, h.addrs, func(ctx context.Context, addr netip.Addr) (net.Conn, error) {
		return d.socket(ctx, netip.AddrPortFrom(addr, d.proxy.Port), nil)
	})
	if err != nil {
		return nil, blameProxy(dialRefusal(err))
	}
	if !d.proxy.TLS {
		return conn, nil
	}
	secure, err := handshake(ctx, socket.Wrap(conn), d.proxy.Host, d.roots(), false)
	if err != nil {
		return nil, blameProxy(err)
	}
	return secure, nil
}

func (h *proxyHop) connect(conn net.Conn, to netip.AddrPort) error {
	if _, err := fmt.Fprintf(conn, "CONNECT %s HTTP/1.1\r\nHost: %[1]s\r\n%s\r\n", to, h.authorization); err != nil {
		return proxyFailed(keyProxy, "it hung up")
	}
	head := bufio.NewReader(io.LimitReader(bytewise{conn}, maxProxyHead))
	answer, err := http.ReadResponse(head, &http.Request{Method: http.MethodConnect}) // the body is the tunnel
	if err != nil {
		return proxyFailed(keyProxy, "it gave no HTTP answer to CONNECT; check the URL's scheme and port")
	}
	switch status := answer.StatusCode; {
	case status/100 == 2:
		return nil
	case status == http.StatusProxyAuthRequired && h.authorization == "":
		return proxyFailed(keyProxyAuth, "it asks for a login (407)")
	case status == http.StatusProxyAuthRequired:
		return proxyFailed(keyProxyAuth, "it refused the Basic login (407)")
	case status/100 == 5:
		return proxyFailed(keyProxy, "it could not reach the origin ("+strconv.Itoa(status)+")")
	default:
		return proxyFailed(keyProxy, "it refused ("+strconv.Itoa(status)+"); it must allow CONNECT to an IP address on this port")
	}
}

// bytewise keeps a buffer from reading past the proxy's head, into an origin's greeting.
type bytewise struct{ io.Reader }

func (b bytewise) Read(p []byte) (int, error) { return b.Reader.Read(p[:min(len(p), 1)]) }

// blameProxy rewords a refusal that was written for an origin.
func blameProxy(err error) error {
	if refused, ok := errors.AsType[*refusal.Error](err); ok {
		return proxyFailed(cmp.Or(refused.Key, keyProxy), refused.Cause)
	}
	return err
}

func proxyFailed(key, cause string) error {
	return &refusal.Error{Code: refusal.OriginUnreachable, What: "the origin could not be reached", Key: key, Cause: "upstream proxy: " + cause}
}
