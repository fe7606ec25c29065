package signin

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"path/filepath"
	"strings"
	"testing"

	"github.com/letsencrypt/pebble/v2/ca"
	"github.com/letsencrypt/pebble/v2/db"
	"github.com/letsencrypt/pebble/v2/va"
	"github.com/letsencrypt/pebble/v2/wfe"
	"github.com/miekg/dns"

	"github.com/postern-proxy/postern/test/rig"
)

// startNames answers over TCP, as Pebble asks, that adminHost is 127.0.0.1.
func startNames(t *testing.T) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	rig.Check(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go dns.ActivateAndServe(listener, nil, dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) { //nolint:errcheck // it ends with the listener
		reply := new(dns.Msg).SetReply(query)
		if asked := query.Question[0]; asked.Qtype == dns.TypeA && asked.Name == dns.Fqdn(adminHost) {
			reply.Answer = []dns.RR{&dns.A{Hdr: dns.RR_Header{Name: asked.Name, Rrtype: dns.TypeA, Class: dns.ClassINET}, A: net.IPv4(127, 0, 0, 1)}}
		}
		_ = w.WriteMsg(reply)
	}))
	return listener.Addr().String()
}

// startPebble returns a CA that sends its challenges to the site's admin port, and the root that it issues under.
func startPebble(t *testing.T, s *site) (*httptest.Server, *x509.Certificate) {
	t.Setenv("PEBBLE_VA_NOSLEEP", "1")
	t.Setenv("PEBBLE_WFE_NONCEREJECT", "0")
	quiet, store, port := log.New(io.Discard, "", 0), db.NewMemoryStore(), int(netip.MustParseAddrPort(s.Admin).Port())
	authority := ca.New(quiet, store, "", "ecdsa", 0, 1, map[string]ca.Profile{"default": {}})
	front := wfe.New(quiet, store, va.New(quiet, port, port, false, startNames(t), store), authority, []string{"pebble.example.com"}, false, false, 0, 0)
	server := httptest.NewUnstartedServer(front.Handler())
	server.TLS, server.Config.ErrorLog = &tls.Config{Certificates: []tls.Certificate{s.CA.Leaf("127.0.0.1")}}, quiet
	server.StartTLS()
	t.Cleanup(server.Close)
	return server, authority.GetRootCert(0).Cert
}

func acmeConfig(pebble *httptest.Server, caFile string) string {
	return fmt.Sprintf("acme: {directory: %q, email: ops@example.com, ca_file: %q}", pebble.URL+wfe.DirectoryPath, caFile)
}

func TestACMEGetsACertificateThatOutlastsARestart(t *testing.T) {
	s := newSite(t)
	pebble, root := startPebble(t, s)
	s.roots = x509.NewCertPool()
	s.roots.AddCert(root)
	s.start(acmeConfig(pebble, s.CA.File), "")

	browser := s.browser()
	serial := func() string {
		response, err := browser.Get(s.url)
		if err != nil {
			t.Log(err)
			return ""
		}
		defer response.Body.Close()
		return response.TLS.PeerCertificates[0].SerialNumber.String()
	}
	rig.Eventually(t, "a certificate from Pebble", func() bool { return serial() != "" })
	first := serial()
	kept, err := filepath.Glob(filepath.Join(s.Dir, "state/acme/certificates/*/"+adminHost+"/*.crt"))
	rig.Check(t, err)
	rig.Equal(t, "certificates in the state folder", len(kept), 1)
	for line := range strings.Lines(s.proxy.Output()) {
		if !strings.HasPrefix(line, "postern: ") || strings.Contains(line, "admin.acme") {
			t.Errorf("ACME was not quiet: %s", line)
		}
	}

	pebble.Close()
	s.proxy.Restart()
	rig.Equal(t, "the certificate after a restart", serial(), first)
}

func TestAnUntrustedDirectoryIsReportedAndStopsNoCall(t *testing.T) {
	s := newSite(t)
	pebble, _ := startPebble(t, s)
	s.start(acmeConfig(pebble, rig.New(t).CA.File), "")
	s.proxy.Client(rig.HTTP1).Get(s.api.URL).Want(http.StatusOK, "done")
	rig.Eventually(t, "a warning", func() bool { return strings.Contains(s.proxy.Output(), "admin.acme: no certificate for "+adminHost) })
}
