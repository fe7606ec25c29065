// Package ownclient reaches services of Postern's own, such as an identity
// provider or a webhook. The operator names those, so no route is consulted:
// never use it for an address that a sandbox chose.
package ownclient

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"time"

	"github.com/postern-proxy/postern/internal/pemfile"
)

const (
	timeout  = 10 * time.Second
	maxReply = 1 << 20
)

// New returns a client that ignores proxy variables, follows no redirect, and
// gives up after ten seconds or 1 MiB. It trusts what Roots returns for caFile.
func New(caFile string) (*http.Client, error) {
	roots, err := Roots(caFile)
	if err != nil {
		return nil, err
	}
	return &http.Client{
		Timeout:       timeout,
		CheckRedirect: func(*http.Request, []*http.Request) error { return errors.New("redirects are not followed") },
		Transport: bounded{&http.Transport{
			TLSClientConfig: &tls.Config{RootCAs: roots}, TLSHandshakeTimeout: timeout,
			MaxResponseHeaderBytes: 64 << 10, MaxConnsPerHost: 8, IdleConnTimeout: time.Minute,
		}},
	}, nil
}

type bounded struct{ *http.Transport }

func (b bounded) RoundTrip(r *http.Request) (*http.Response, error) {
	response, err := b.Transport.RoundTrip(r)
	if err == nil {
		response.Body = http.MaxBytesReader(nil, response.Body, maxReply)
	}
	return response, err
}

// Roots returns the certificates in caFile alone. With no file it returns nil, which stands for the system's.
func Roots(caFile string) (*x509.CertPool, error) {
	if caFile == "" {
		return nil, nil
	}
	text, err := pemfile.Bundle(caFile)
	if err != nil {
		return nil, err
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(text)
	return roots, nil
}

// CheckSecure refuses a URL whose traffic the network could read or change: all but https, and http to a loopback address.
func CheckSecure(rawURL string) error {
	if u, err := url.Parse(rawURL); err == nil && u.Host != "" {
		address, _ := netip.ParseAddr(u.Hostname())
		if u.Scheme == "https" || u.Scheme == "http" && address.IsLoopback() {
			return nil
		}
	}
	return fmt.Errorf("%.200q: expected an https URL, or http to a loopback address", rawURL)
}
