package vaultcreds

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"slices"
	"time"

	"github.com/hashicorp/vault/api"

	"github.com/postern-proxy/postern/rules"
)

const (
	// vaultTimeout leaves time to deliver the refusal within three seconds.
	vaultTimeout = 2500 * time.Millisecond
	// maxReply is twice the largest entry that Vault's own storage takes by default.
	maxReply = 2 << 20
)

// vault is a client that sends each request once, to the configured address only.
type vault struct {
	client    *api.Client
	transport *http.Transport
	token     tokenSource
	hostPort  string
}

func newVault(settings rules.VaultSettings) (*vault, error) {
	address := cmp.Or(settings.Address, os.Getenv(api.EnvVaultAddress))
	hostPort, err := parseAddress(address)
	if err != nil {
		return nil, err
	}
	roots, err := loadRoots(cmp.Or(settings.CAFile, os.Getenv(api.EnvVaultCACert)))
	if err != nil {
		return nil, err
	}
	// HTTP/1.1 only: a read that times out then takes its dead connection with it.
	transport := &http.Transport{
		DialContext:         (&net.Dialer{Timeout: vaultTimeout}).DialContext,
		TLSClientConfig:     &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12},
		TLSHandshakeTimeout: vaultTimeout,
		MaxIdleConnsPerHost: 32,
		IdleConnTimeout:     time.Minute,
		DisableCompression:  true,
	}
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
	if namespace := cmp.Or(settings.Namespace, os.Getenv(api.EnvVaultNamespace)); namespace != "" {
		client.SetNamespace(namespace)
	}
	return &vault{client: client, transport: transport, token: newTokenSource(settings), hostPort: hostPort}, nil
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

// loadRoots returns nil, which means the system's roots, if there is no file.
func loadRoots(file string) (roots *x509.CertPool, err error) {
	if file == "" {
		return roots, nil
	}
	pem, err := os.ReadFile(file) //nolint:gosec // the operator names the file
	if err != nil {
		return nil, fmt.Errorf("vault.ca_file or VAULT_CACERT: %w", err)
	}
	if roots = x509.NewCertPool(); !roots.AppendCertsFromPEM(pem) {
		return nil, fmt.Errorf("vault.ca_file or VAULT_CACERT: %s holds no PEM certificate", file)
	}
	return roots, nil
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

// get reads path and decodes the reply's data into a pointer. A 404 is not an
// error, because its data can say why the secret is gone. An error is a refusal.
func (v *vault) get(ctx context.Context, path string, data any) (found bool, err error) {
	token, err := v.token(ctx)
	if err != nil {
		return false, err
	}
	v.client.SetToken(token)
	resp, err := v.client.Logical().ReadRawWithContext(ctx, path)
	if resp == nil {
		return false, transportRefusal(err)
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK && resp.StatusCode != http.StatusNotFound {
		return false, statusRefusal(resp.StatusCode, err)
	}
	body, err := io.ReadAll(resp.Body)
	if err != nil {
		return false, transportRefusal(err)
	}
	if json.Unmarshal(body, &struct{ Data any }{data}) != nil {
		return false, unavailable(keyAddress, "vault's answer is not the expected json")
	}
	return resp.StatusCode == http.StatusOK, nil
}

func vaultTooSlow() error { return unavailable(keyAddress, "vault did not answer in time") }

// transportRefusal, like statusRefusal, keeps none of err's text, which can quote the path and the reply.
func transportRefusal(err error) error {
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return unavailable(keyCAFile, "vault's certificate is not trusted")
	}
	if _, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return unavailable(keyPath, "vault's answer is too large")
	}
	if errors.Is(err, context.DeadlineExceeded) {
		return vaultTooSlow()
	}
	return unavailable(keyAddress, "vault is unreachable")
}

func statusRefusal(status int, err error) error {
	reply, ok := errors.AsType[*api.ResponseError](err)
	switch {
	case ok && slices.Contains(reply.Errors, "Vault is sealed"):
		return unavailable("", "vault is sealed")
	case status == http.StatusForbidden:
		return unavailable(keyTokenFile, "vault denied the read: the token is invalid, its policy lacks the path, or nothing is mounted there")
	case status == http.StatusTooManyRequests:
		return unavailable("", "vault is limiting the rate of reads")
	case status/100 == 3:
		return unavailable(keyAddress, "vault answered with a redirect, which is not followed")
	case status/100 == 5:
		return unavailable("", "vault failed or is not ready")
	default:
		return unavailable(keyAddress, "vault rejected the request")
	}
}

// request sends one request and decodes the reply's data.
func (v *vault) request(ctx context.Context, method, path string, body map[string]any, data any) error {
	token, err := v.token(ctx)
	if err != nil {
		return err
	}
	req := v.client.NewRequest(method, "/v1/"+path)
	req.ClientToken = token
	if err := req.SetJSONBody(body); err != nil {
		return err
	}
	resp, err := v.client.RawRequestWithContext(ctx, req) //nolint:staticcheck // the only call that takes a method
	if resp == nil {
		return transportRefusal(err)
	}
	defer resp.Body.Close()
	if err != nil {
		return statusRefusal(resp.StatusCode, err)
	}
	return json.NewDecoder(resp.Body).Decode(&struct{ Data any }{data})
}
