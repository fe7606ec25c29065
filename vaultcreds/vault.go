package vaultcreds

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/hashicorp/vault/api"

	"github.com/postern-proxy/postern/internal/ownclient"
	"github.com/postern-proxy/postern/internal/pemfile"
	"github.com/postern-proxy/postern/rules"
)

const (
	// vaultTimeout leaves time to deliver the refusal within three seconds.
	vaultTimeout = 2500 * time.Millisecond
	// maxReply is twice the largest entry that Vault's own storage takes by default.
	maxReply = 2 << 20
)

// vault is a client that talks to the configured address only.
type vault struct {
	client     *api.Client
	onceClient *api.Client // for reads that make a secret
	transport  *http.Transport
	hostPort   string
	observe    func(Operation, time.Duration, bool)
}

func newVault(opts Options) (*vault, error) {
	settings := opts.Vault
	address := cmp.Or(settings.Address, os.Getenv(api.EnvVaultAddress))
	hostPort, err := parseAddress(address)
	if err != nil {
		return nil, err
	}
	tlsConfig, err := newTLSConfig(settings)
	if err != nil {
		return nil, err
	}
	// HTTP/1.1 only: a read that times out then takes its dead connection with it.
	transport := &http.Transport{
		DialContext:         (&net.Dialer{Timeout: vaultTimeout}).DialContext,
		TLSClientConfig:     tlsConfig,
		TLSHandshakeTimeout: vaultTimeout,
		MaxIdleConnsPerHost: 128,
		IdleConnTimeout:     time.Minute,
		DisableCompression:  true,
	}
	v := &vault{transport: transport, hostPort: hostPort, observe: opts.Observe}
	namespace := cmp.Or(settings.Namespace, os.Getenv(api.EnvVaultNamespace))
	if v.client, err = newClient(address, namespace, transport); err != nil {
		return nil, err
	}
	v.onceClient, err = newClient(address, namespace, noReplays{transport})
	return v, err
}

func newClient(address, namespace string, transport http.RoundTripper) (*api.Client, error) {
	// Not api.DefaultConfig: it retries, follows redirects, and lets the
	// environment turn off verification or put a proxy in between.
	client, err := api.NewClient(&api.Config{
		Address:          address,
		DisableRedirects: true,
		HttpClient: &http.Client{
			Transport:     boundedReplies{transport},
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		},
	})
	if err != nil {
		return nil, fmt.Errorf("vault: check the VAULT_ environment variables: %w", err)
	}
	// NewClient reads VAULT_HEADERS and VAULT_WRAP_TTL whatever its config says.
	client.SetHeaders(http.Header{api.RequestHeaderName: {"true"}})
	client.SetWrappingLookupFunc(func(_, _ string) string { return "" })
	client.ClearToken()
	if namespace != "" {
		client.SetNamespace(namespace)
	}
	return client, nil
}

func newTLSConfig(settings rules.VaultSettings) (*tls.Config, error) {
	roots, err := ownclient.Roots(cmp.Or(settings.CAFile, os.Getenv(api.EnvVaultCACert)))
	if err != nil {
		return nil, fmt.Errorf("vault.ca_file or VAULT_CACERT: %w", err)
	}
	config := &tls.Config{
		RootCAs: roots, MinVersion: tls.VersionTLS12,
		ServerName: cmp.Or(settings.ServerName, os.Getenv(api.EnvVaultTLSServerName)),
	}
	certFile := cmp.Or(settings.CertFile, os.Getenv(api.EnvVaultClientCert))
	keyFile := cmp.Or(settings.KeyFile, os.Getenv(api.EnvVaultClientKey))
	if certFile == "" && keyFile == "" {
		return config, nil
	}
	// Read for each connection, so that the pair can be replaced with no restart.
	config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
		pair, err := pemfile.LoadPair(certFile, keyFile)
		return &pair, err
	}
	if _, err := config.GetClientCertificate(nil); err != nil {
		return nil, fmt.Errorf("vault.cert_file and vault.key_file: %w", err)
	}
	return config, nil
}

func parseAddress(address string) (hostPort string, err error) {
	if address == "" {
		return "", errors.New("a route reads from Vault, but neither vault.address nor VAULT_ADDR is set")
	}
	u, err := url.Parse(address)
	if err == nil && u.User == nil && (u.Scheme == "https" || u.Scheme == "http") {
		if target, err := rules.ParseTarget(u.Host, u.Scheme == "https"); err == nil {
			return target.String(), nil
		}
	}
	return "", errors.New("vault.address or VAULT_ADDR must be a URL like https://vault.example.com:8200")
}

// boundedReplies limits bodies below vault/api, which reads an error's body whole.
type boundedReplies struct{ next http.RoundTripper }

func (b boundedReplies) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := b.next.RoundTrip(req)
	if err == nil {
		resp.Body = http.MaxBytesReader(nil, resp.Body, maxReply)
	}
	return resp, err
}

// noReplays keeps net/http from sending a GET again when a kept connection breaks
// under it. It does that only if it can repeat the body; an empty one is not sent.
type noReplays struct{ next http.RoundTripper }

func (n noReplays) RoundTrip(req *http.Request) (*http.Response, error) {
	once := *req
	once.Body, once.GetBody = io.NopCloser(strings.NewReader("")), nil
	return n.next.RoundTrip(&once)
}
