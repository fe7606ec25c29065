package e2e

import (
	"bufio"
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"io"
	"net"
	"net/http"
	"os/exec"
	"strings"
	"sync"
	"testing"

	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/internal/testenv"
	"github.com/postern-proxy/postern/test/rig"
)

// These count as public. inPublicLab makes them the namespace's own.
const (
	publicAddress = "11.0.0.1"
	deadAddress   = "11.0.0.2"
	corporateName = "proxy.example.com"
)

// inPublicLab is testenv.InNamespace, with a route that keeps the public addresses on loopback.
func inPublicLab(t *testing.T) bool {
	t.Helper()
	if !testenv.InNamespace(t) {
		return false
	}
	rig.Check(t, exec.Command(testenv.Program(t, "ip"), "route", "add", "local", "11.0.0.0/24", "dev", "lo").Run())
	return true
}

// corporate is a proxy that joins publicAddress to the origins on 127.0.0.1.
type corporate struct {
	host string

	mu      sync.Mutex
	login   string // demanded, if set
	targets []string
}

func startCorporate(t *testing.T, lab *rig.Lab, scheme string, certificate tls.Certificate) *corporate {
	t.Helper()
	c := &corporate{}
	c.host = fmt.Sprint(corporateName, ":", listenRaw(t, func(conn *net.TCPConn) {
		if scheme == "https" {
			c.serve(tls.Server(conn, &tls.Config{Certificates: []tls.Certificate{certificate}}))
		} else {
			c.serve(conn)
		}
	}))
	lab.DNS.Set(corporateName, "127.0.0.1")
	lab.Upstream = fmt.Sprintf("proxy: '%s://%s'", scheme, c.host)
	return c
}

func (c *corporate) serve(client net.Conn) {
	request, err := http.ReadRequest(bufio.NewReader(client))
	if err != nil {
		return
	}
	if status := c.judge(request); status != http.StatusOK {
		fmt.Fprintf(client, "HTTP/1.1 %d Words of its own\r\n\r\n", status)
		return
	}
	origin, err := net.Dial("tcp", "127.0.0.1:"+request.URL.Port())
	if err != nil {
		return
	}
	defer origin.Close()
	_, _ = io.WriteString(client, "HTTP/1.1 200 OK\r\nVia: 1.1 corporate\r\n\r\n")
	go func() {
		_, _ = io.Copy(origin, client)
		_ = origin.(*net.TCPConn).CloseWrite()
	}()
	_, _ = io.Copy(client, origin)
}

func (c *corporate) judge(r *http.Request) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.targets = append(c.targets, r.Method+" "+r.URL.Hostname())
	switch {
	case c.login != "" && r.Header.Get("Proxy-Authorization") != "Basic "+base64.StdEncoding.EncodeToString([]byte(c.login)):
		return http.StatusProxyAuthRequired
	case r.URL.Hostname() != publicAddress:
		return http.StatusForbidden
	}
	return http.StatusOK
}

func (c *corporate) demand(login string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.login = login
}

// asked returns what the proxy was asked since the last call.
func (c *corporate) asked() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	targets := strings.Join(c.targets, ", ")
	c.targets = nil
	return targets
}

func TestUpstreamProxyIsGivenOnlyCheckedAddresses(t *testing.T) {
	if !inPublicLab(t) {
		return
	}
	for _, scheme := range []string{"http", "https"} {
		lab := rig.New(t)
		up := startCorporate(t, lab, scheme, lab.CA.Leaf(corporateName))
		api, plain := lab.Origin(apiName, nil), lab.PlainOrigin("plain.example.com", nil)
		inside, mixed := lab.Origin("inside.example.com", nil), lab.Origin("mixed.example.com", nil)
		raw, alias := rawOrigin(t, lab, greetAndEcho), strings.Replace(up.host, "proxy.", "alias.", 1)
		lab.DNS.Set(api.Name, deadAddress, publicAddress)
		lab.DNS.Set(plain.Name, publicAddress)
		lab.DNS.Set(rawName, publicAddress)
		lab.DNS.Set(mixed.Name, publicAddress, "127.0.0.1")
		lab.DNS.Set("alias.example.com", "127.0.0.1")
		proxy := lab.Start("plain_http: ['" + plain.Host + "']\n" + routes(api.Route(lab.Key()), plain.Route(), inside.Route(),
			"  - host: "+mixed.Host+"\n", tunnelRoute(raw, ""), tunnelRoute(alias, ""), tunnelRoute(up.host, "")))
		client := proxy.Client(rig.HTTP1)

		client.Get(api.URL).Want(200, "ok")
		client.Get(api.URL).Want(200, "ok")
		rig.Equal(t, "the key", api.Last().Header.Get("Authorization"), bearer)
		asked := up.asked()
		wantIn(t, asked, "CONNECT "+deadAddress, "CONNECT "+publicAddress)
		rig.Equal(t, "connections for two calls", api.Connections(), 1)

		client.Get(plain.URL).Want(200, "ok")
		rig.Equal(t, "for plain HTTP", up.asked(), "CONNECT "+publicAddress)

		conn := openTunnel(t, proxy, raw)
		expect(t, conn, greeting)
		_, _ = io.WriteString(conn, "hello")
		_ = conn.CloseWrite()
		wantRest(t, conn, "hello")
		rig.Equal(t, "for a tunnel", up.asked(), "CONNECT "+publicAddress)

		client.Get(inside.URL).Want(200, "ok")
		client.Get(mixed.URL).WantRefusal(refusal.AddressNotPublic)
		wantTunnelRefusal(t, proxy, up.host, refusal.AddressNotPublic)
		wantTunnelRefusal(t, proxy, alias, refusal.AddressNotPublic)
		lab.DNS.Set(corporateName, publicAddress)
		lab.DNS.Set("alias.example.com", publicAddress)
		wantTunnelRefusal(t, proxy, alias, refusal.AddressNotPublic)
		rig.Equal(t, "for opened and refused addresses", up.asked(), "")
	}
}

func TestUpstreamProxysLoginIsReadForEachDialAndItsRefusalsAreExplained(t *testing.T) {
	if !inPublicLab(t) {
		return
	}
	lab := rig.New(t)
	up := startCorporate(t, lab, "http", tls.Certificate{})
	lab.Upstream += ", proxy_auth_file: " + lab.Write("login", "build:first-password\n")
	raw := rawOrigin(t, lab, greetAndEcho)
	lab.DNS.Set(rawName, publicAddress)
	proxy := lab.Start(routes(tunnelRoute(raw, "")))
	lines := 0
	wantCause := func(cause string) {
		t.Helper()
		wantTunnelRefusal(t, proxy, raw, refusal.OriginUnreachable)
		lines++
		wantIn(t, proxy.Lines(lines)[lines-1].Cause, "upstream proxy: ", cause)
	}

	up.demand("build:first-password")
	expect(t, openTunnel(t, proxy, raw), greeting)
	up.demand("build:second-password")
	wantCause("refused the Basic login")
	lab.Write("login", "build\nsecond-password\n")
	wantCause("one line of user:password")
	lab.Write("login", "\ufeffbuild:second-password\r\n")
	expect(t, openTunnel(t, proxy, raw), greeting)
	lab.DNS.Set(rawName, deadAddress)
	wantCause("must allow CONNECT to an IP address")
	lab.DNS.Set(corporateName, "127.0.0.3")
	wantCause("connection refused")
	wantNotIn(t, proxy.Output(), "-password", "YnVpbGQ6", "Words of its own")
}

func TestUpstreamProxyWithAnotherNamesCertificateIsToldNothing(t *testing.T) {
	if !inPublicLab(t) {
		return
	}
	lab := rig.New(t)
	up := startCorporate(t, lab, "https", lab.CA.Leaf("other.example.com"))
	api, proxy := serve(lab, nil)
	lab.DNS.Set(apiName, publicAddress)
	proxy.Client(rig.HTTP2).Get(api.URL).WantRefusal(refusal.OriginUnreachable)
	rig.Equal(t, "the cause", proxy.Lines(1)[0].Cause, "upstream proxy: the certificate is for another name")
	rig.Equal(t, "what it was asked", up.asked(), "")
}
