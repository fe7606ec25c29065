package admintls

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"net/http"
	"net/url"
	"path/filepath"

	"github.com/caddyserver/certmagic"
	"go.uber.org/zap"

	"github.com/postern-proxy/postern/internal/ownclient"
)

func fromACME(ctx context.Context, opts Options) (*tls.Config, error) {
	template, err := issuerTemplate(opts)
	if err != nil {
		return nil, err
	}
	host := opts.Admin.URL.Hostname()
	var magic *certmagic.Config
	cache := certmagic.NewCache(certmagic.CacheOptions{
		Logger:           zap.NewNop(),
		GetConfigForCert: func(certmagic.Certificate) (*certmagic.Config, error) { return magic, nil },
	})
	context.AfterFunc(ctx, cache.Stop)
	magic = certmagic.New(cache, certmagic.Config{
		Storage:           &certmagic.FileStorage{Path: filepath.Join(opts.StateDir, "acme")},
		DefaultServerName: host,
		OCSP:              certmagic.OCSPConfig{DisableStapling: true}, // a responder is another host
		Logger:            zap.NewNop(),
		OnEvent: func(_ context.Context, event string, data map[string]any) error {
			if event == "cert_failed" && ctx.Err() == nil {
				opts.Warn(fmt.Errorf("admin.acme: no certificate for %s: %.500q", host, data["error"]))
			}
			return nil
		},
	})
	issuer := certmagic.NewACMEIssuer(magic, template)
	issuer.TestCA = "" // or retries would go to Let's Encrypt's staging directory
	magic.Issuers = []certmagic.Issuer{issuer}
	// ManageAsync would load a stored certificate in the background, and the first visitors would find none.
	if _, err := magic.CacheManagedCertificate(ctx, host); err == nil {
		go cache.RenewManagedCertificates(ctx) //nolint:errcheck // a failure comes as an event
	} else if err := magic.ManageAsync(ctx, []string{host}); err != nil {
		return nil, fmt.Errorf("admin.acme: %w", err)
	}
	config := serving(magic.GetCertificate)
	config.NextProtos = append(config.NextProtos, magic.TLSConfig().NextProtos...)
	return config, nil
}

func issuerTemplate(opts Options) (certmagic.ACMEIssuer, error) {
	acme := opts.Admin.ACME
	directory := cmp.Or(acme.Directory, certmagic.LetsEncryptProductionCA)
	if err := ownclient.CheckSecure(directory); err != nil {
		return certmagic.ACMEIssuer{}, fmt.Errorf("admin.acme.directory: %w", err)
	}
	roots, err := ownclient.Roots(acme.CAFile)
	if err != nil {
		return certmagic.ACMEIssuer{}, fmt.Errorf("admin.acme.ca_file: %w", err)
	}
	return certmagic.ACMEIssuer{
		CA: directory, Email: acme.Email, Agreed: true, TrustedRoots: roots, Logger: zap.NewNop(),
		HTTPProxy:            func(*http.Request) (*url.URL, error) { return nil, nil },
		DisableHTTPChallenge: true,
		// Finding this address taken, certmagic opens no port of its own and leaves the challenge to GetCertificate.
		ListenHost: opts.Listener.Addr().String(), AltTLSALPNPort: int(opts.Listener.Port()),
	}, nil
}
