package service

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/netip"
	"os"

	"github.com/postern-proxy/postern/internal/admin"
	"github.com/postern-proxy/postern/internal/admintls"
	"github.com/postern-proxy/postern/internal/signin"
)

// securePage puts TLS on the admin listener and OIDC on its page, where the config asks for them.
func (s *Service) securePage(ctx context.Context, listener net.Listener) (net.Listener, admin.Options, error) {
	config, origin := s.settings.Admin, plainOrigin(listener)
	opts := admin.Options{Desk: s.desk, Origin: cmp.Or(config.URL, origin), Recent: s.page.recent}
	secure, err := admintls.Config(ctx, admintls.Options{
		Admin: config, StateDir: s.settings.StateDir, Listener: netip.MustParseAddrPort(origin.Host),
		Warn: func(err error) { fmt.Fprintln(os.Stderr, "postern: warning:", err) },
	})
	if secure != nil {
		listener, origin.Scheme = tls.NewListener(listener, secure), "https"
	}
	if err == nil && config.OIDC != nil {
		opts.SignIn, err = signin.New(*config.OIDC, opts.Origin.JoinPath("signin", "callback").String(), s.credentials.Value)
	}
	return listener, opts, err
}
