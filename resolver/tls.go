package resolver

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/postern-proxy/postern/internal/pemfile"
	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/rules"
)

const handshakeTimeout = 10 * time.Second

// loadRoots checks caFile now, and leaves the slow reading of the system's
// roots to the first handshake.
func loadRoots(caFile string) (func() *x509.CertPool, error) {
	var extra []byte
	if caFile != "" {
		var err error
		if extra, err = pemfile.Bundle(caFile); err != nil {
			return nil, fmt.Errorf("upstream.ca_file: %w", err)
		}
	}
	return sync.OnceValue(func() *x509.CertPool {
		roots, err := x509.SystemCertPool()
		if err != nil {
			roots = x509.NewCertPool()
		}
		roots.AppendCertsFromPEM(extra)
		return roots
	}), nil
}

// handshake verifies that raw leads to host, and closes it if not. Sessions
// are never resumed: a ticket would link one sandbox's calls to another's.
func handshake(ctx context.Context, raw net.Conn, host rules.Host, roots *x509.CertPool, offerHTTP2 bool) (*tls.Conn, error) {
	protocols := []string{"http/1.1"}
	if offerHTTP2 {
		protocols = []string{"h2", "http/1.1"}
	}
	conn := tls.Client(raw, &tls.Config{
		ServerName: host.String(), RootCAs: roots, NextProtos: protocols, MinVersion: tls.VersionTLS12,
	})
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	if err := conn.HandshakeContext(ctx); err != nil {
		_ = raw.Close()
		return nil, handshakeRefusal(err)
	}
	return conn, nil
}

func handshakeRefusal(err error) error {
	if errors.Is(err, context.DeadlineExceeded) {
		return unreachable("the TLS handshake timed out")
	}
	if !errors.As(err, new(*tls.CertificateVerificationError)) {
		return unreachable("the TLS handshake failed")
	}
	untrusted := &refusal.Error{Code: refusal.OriginUntrusted, What: "the origin's certificate is not trusted"}
	var invalid x509.CertificateInvalidError
	switch {
	case errors.As(err, new(x509.HostnameError)):
		untrusted.Cause = "the certificate is for another name"
	case errors.As(err, &invalid) && invalid.Reason == x509.Expired:
		untrusted.Cause = "the certificate has expired or is not yet valid"
	default:
		untrusted.Cause, untrusted.Key = "the certificate has no valid chain to a trusted root", "upstream.ca_file"
	}
	return untrusted
}
