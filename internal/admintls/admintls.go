// Package admintls gets the admin listener its certificate, from files or by ACME.
package admintls

import (
	"context"
	"crypto/tls"
	"fmt"
	"net/netip"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/postern-proxy/postern/internal/pemfile"
	"github.com/postern-proxy/postern/rules"
)

// Options describe the listener.
type Options struct {
	Admin    rules.Admin
	StateDir string
	// Listener is the address that is already bound, where ACME's challenge arrives.
	Listener netip.AddrPort
	// Warn hears of a failure to get or renew the certificate.
	Warn func(error)
}

// Config returns nil if the listener has no TLS. It does not wait for ACME, which runs until ctx is done.
func Config(ctx context.Context, opts Options) (*tls.Config, error) {
	switch {
	case opts.Admin.ACME != nil:
		return fromACME(ctx, opts)
	case opts.Admin.CertFile != "":
		return fromFiles(opts)
	}
	return nil, nil
}

// fromFiles keeps the last good pair, since a renewal replaces one file before the other.
func fromFiles(opts Options) (*tls.Config, error) {
	var current atomic.Pointer[tls.Certificate]
	load := func() error {
		pair, err := pemfile.LoadPair(opts.Admin.CertFile, opts.Admin.KeyFile)
		if err != nil {
			return fmt.Errorf("admin.cert_file and key_file: %w", err)
		}
		current.Store(&pair)
		return nil
	}
	if err := load(); err != nil {
		return nil, err
	}
	reload, complain := &rate.Sometimes{Interval: time.Second}, &rate.Sometimes{Interval: time.Hour}
	return serving(func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
		reload.Do(func() {
			if err := load(); err != nil {
				complain.Do(func() { opts.Warn(err) })
			}
		})
		return current.Load(), nil
	}), nil
}

func serving(get func(*tls.ClientHelloInfo) (*tls.Certificate, error)) *tls.Config {
	return &tls.Config{GetCertificate: get, NextProtos: []string{"h2", "http/1.1"}}
}
