package e2e

import (
	"crypto/tls"
	"fmt"
	"net"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/internal/testenv"
	"github.com/postern-proxy/postern/test/rig"
)

func TestUnlistedNameIsRefusedWithoutAQuery(t *testing.T) {
	rig.EachVersion(t, func(t *testing.T, lab *rig.Lab, v rig.Version) {
		other := lab.Origin("other.example.com", nil)
		api, proxy := serve(lab, nil)
		proxy.Client(v).Get(other.URL).WantRefusal(refusal.HostNotAllowed)
		proxy.Client(v).Get(api.URL).Want(200, "ok")
		rig.Equal(t, "queries", lab.DNS.Queries(other.Name), 0)
		rig.Equal(t, "connections", other.Connections(), 0)
		rig.Equal(t, "the origin's version", api.Last().Version, v)
	})
}

func TestLoopbackMixedAndChangingAnswersAreRefused(t *testing.T) {
	rig.EachVersion(t, func(t *testing.T, lab *rig.Lab, v rig.Version) {
		api, closed := lab.Origin(apiName, nil), lab.Origin("closed.example.com", nil)
		proxy := lab.Start(routes(api.Route(), "  - host: "+closed.Host+"\n"))
		client := proxy.Client(v)
		wantNotIn(t, client.Get(closed.URL).WantRefusal(refusal.AddressNotPublic).Text, "127.0.0.1")
		for _, answer := range [][]string{{"127.0.0.1", "127.0.0.2"}, {"127.0.0.2", "127.0.0.1"}, {"127.0.0.1", "::1"}} {
			lab.DNS.Set(apiName, answer...)
			client.Get(api.URL).WantRefusal(refusal.AddressNotPublic)
		}
		rig.Equal(t, "connections", api.Connections()+closed.Connections(), 0)

		lab.DNS.Set(apiName, "127.0.0.1")
		client.Call("GET", api.URL, strings.NewReader("a body keeps the connection out of the pool")).Want(200, "ok")
		lab.DNS.Set(apiName, "127.0.0.2")
		client.Get(api.URL).WantRefusal(refusal.AddressNotPublic)
		rig.Equal(t, "requests", len(api.Requests()), 1)
	})
}

// The namespace has no uplink, so not even a broken guard could reach these addresses.
func TestPrivateAnswersAreRefused(t *testing.T) {
	t.Parallel()
	if !testenv.InNamespace(t) {
		return
	}
	lab := rig.New(t)
	api, proxy := serve(lab, nil)
	client := proxy.Client(rig.HTTP1)
	for _, private := range []string{"10.1.2.3", "172.16.0.9", "192.168.1.1", "100.64.0.1", "fd00::1", "::ffff:10.1.2.3"} {
		for _, answer := range [][]string{{private}, {"127.0.0.1", private}} {
			lab.DNS.Set(apiName, answer...)
			client.Get(api.URL).WantRefusal(refusal.AddressNotPublic)
		}
	}
	rig.Equal(t, "connections", api.Connections(), 0)
	lab.DNS.Set(apiName, "127.0.0.1")
	client.Get(api.URL).Want(200, "ok")
}

func TestDeadFirstAddressIsSkipped(t *testing.T) {
	lab := parallelLab(t)
	api := lab.Origin(apiName, nil)
	lab.DNS.Set(apiName, "127.0.0.2", "127.0.0.1")
	proxy := lab.Start(routes("  - {host: '" + api.Host + "', addresses: [127.0.0.0/30]}\n"))
	proxy.Client(rig.HTTP1).Get(api.URL).Want(200, "ok")
}

func TestPlainHTTPNeedsItsOwnEntry(t *testing.T) {
	lab := parallelLab(t)
	mirror, keyed := lab.PlainOrigin("mirror.example.com", nil), lab.PlainOrigin(apiName, nil)
	proxy := lab.Start("plain_http: ['" + mirror.Host + "']\n" + routes(mirror.Route(), keyed.Route(lab.Key())))
	client := proxy.Client(rig.HTTP1)
	client.Get(mirror.URL).Want(200, "ok")
	client.Get(keyed.URL).WantRefusal(refusal.PlainHTTPNotAllowed)
	rig.Equal(t, "connections", keyed.Connections(), 0)
}

func TestHostMustAgreeWithTheTunnel(t *testing.T) {
	lab := parallelLab(t)
	api, other := lab.Origin(apiName, nil), lab.Origin("other.example.com", nil)
	proxy := lab.Start(routes(api.Route(), other.Route()))
	for _, v := range []rig.Version{rig.HTTP1, rig.HTTP2} {
		client := proxy.Client(v)
		for _, host := range []string{other.Host, apiName} {
			request := client.Request("GET", api.URL, nil)
			request.Host = host
			client.Do(request).WantRefusal(refusal.HostMismatch)
		}
	}
	rig.Equal(t, "connections", api.Connections()+other.Connections(), 0)
	proxy.Client(rig.HTTP1).Get(api.URL).Want(200, "ok")
}

func TestMethodsAndPathsDecideAlikeOnBothWaysIn(t *testing.T) {
	rig.EachVersion(t, func(t *testing.T, lab *rig.Lab, v rig.Version) {
		api := lab.Origin(apiName, nil)
		lab.Transparent = strings.Replace(api.Host, apiName, "127.0.0.2", 1) // a steered client keeps the origin's port
		proxy := lab.Start(routes(api.Route("methods: [GET]", "paths: [/v1/**]")))
		for _, client := range []*rig.Client{proxy.Client(v), proxy.SteeredClient(v)} {
			client.Call("DELETE", api.URL+"/v1/a", nil).WantRefusal(refusal.RequestNotAllowed)
			client.Get(api.URL + "/admin").WantRefusal(refusal.RequestNotAllowed)
			client.Get(api.URL + "/v1/%2e%2e/admin").WantRefusal(refusal.RequestMalformed)
			client.Get(api.URL+"/v1/a").Want(200, "ok")
		}
		rig.Equal(t, "requests", len(api.Requests()), 2)
	})
}

func TestUnusualNamesAreServedAcrossARestart(t *testing.T) {
	lab := parallelLab(t)
	underscore, literal := lab.Origin("my_bucket.example.com", nil), lab.Origin("127.0.0.1", nil)
	proxy := lab.Start(routes(underscore.Route(), literal.Route()))
	for range 2 {
		proxy.Client(rig.HTTP1).Get(underscore.URL).Want(200, "ok")
		proxy.Client(rig.HTTP2).Get(literal.URL).Want(200, "ok")
		proxy.Restart()
	}
}

// splitter sends each write in two.
type splitter struct{ net.Conn }

func (s splitter) Write(p []byte) (int, error) {
	first, _ := s.Conn.Write(p[:len(p)/2])
	rest, err := s.Conn.Write(p[first:])
	return first + rest, err
}

func TestLargeSplitHelloFromASlowClockIsServed(t *testing.T) {
	api, proxy := serve(parallelLab(t), nil)
	conn := tls.Client(splitter{proxy.Connect(api.Host)}, &tls.Config{
		RootCAs:    proxy.Roots,
		ServerName: apiName,
		NextProtos: append(slices.Repeat([]string{strings.Repeat("x", 250)}, 4), "http/1.1"),
		Time:       func() time.Time { return time.Now().Add(-12 * time.Hour) },
	})
	fmt.Fprintf(conn, "GET / HTTP/1.1\r\nHost: %s\r\n\r\n", api.Host)
	expect(t, conn, "HTTP/1.1 200")
}

func TestStrictVerifierAcceptsTheChain(t *testing.T) {
	api, proxy := serve(parallelLab(t), nil)
	output, err := exec.CommandContext(t.Context(), testenv.Program(t, "openssl"), "s_client", "-proxy", proxy.Address, "-connect", api.Host,
		"-servername", apiName, "-verify_hostname", apiName, "-CAfile", proxy.CAFile, "-x509_strict", "-verify_return_error").CombinedOutput()
	if err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	wantIn(t, string(output), "Verification: OK")
}
