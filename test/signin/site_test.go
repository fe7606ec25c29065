// Package signin tests the admin listener's TLS, OIDC and the webhook with the real binary.
package signin

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net"
	"net/http"
	"net/http/cookiejar"
	"net/netip"
	"testing"

	"github.com/caddyserver/certmagic"

	"github.com/postern-proxy/postern/internal/testenv"
	"github.com/postern-proxy/postern/test/rig"
)

const adminHost = "approvals.example.com"

// site is a proxy with an approval page, in front of an origin whose POSTs ops@example.com must approve.
type site struct {
	*rig.Lab
	t     *testing.T
	url   string
	roots *x509.CertPool // that browsers trust
	api   *rig.Origin
	proxy *rig.Proxy
}

func newSite(t *testing.T) *site {
	lab := rig.New(t)
	lab.Admin = testenv.ReserveAddress(t)
	return &site{
		Lab: lab, t: t, roots: lab.CA.Pool, url: fmt.Sprintf("https://%s:%d", adminHost, netip.MustParseAddrPort(lab.Admin).Port()),
		api: lab.Origin("api.example.com", func(w http.ResponseWriter, _ *http.Request) { w.Write([]byte("done")) }),
	}
}

// start takes more settings for the keys admin and approvals.
func (s *site) start(admin, approvals string) {
	s.proxy = s.Start(fmt.Sprintf(`admin: {url: %q, %s}
approvals: {hold: 1ms, %s}
sandboxes: [{name: ci, from: [127.0.0.1/32], routes: [api], approvers: [ops@example.com]}]
routes:
%s`, s.url, admin, approvals, s.api.Route("name: api", "confirm: [POST]")))
}

// certFiles writes a certificate for the page, and returns the settings that use it.
func (s *site) certFiles() string {
	leaf := s.CA.Leaf(adminHost)
	key, err := certmagic.PEMEncodePrivateKey(leaf.PrivateKey)
	rig.Check(s.t, err)
	s.Write("admin.crt", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: leaf.Leaf.Raw})))
	s.Write("admin.key", string(key))
	return "cert_file: admin.crt, key_file: admin.key"
}

// browser keeps cookies, follows no redirect, and connects only to the admin listener.
func (s *site) browser() *http.Client {
	jar, err := cookiejar.New(nil)
	rig.Check(s.t, err)
	return &http.Client{
		Jar: jar, Timeout: rig.Patience,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		Transport: &http.Transport{
			TLSClientConfig: &tls.Config{RootCAs: s.roots}, DisableKeepAlives: true, ForceAttemptHTTP2: true,
			DialContext: func(ctx context.Context, network, _ string) (net.Conn, error) {
				return new(net.Dialer).DialContext(ctx, network, s.Admin)
			},
		},
	}
}
