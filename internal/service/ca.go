package service

import (
	"context"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/postern-proxy/postern/certs"
	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/rules"
	"github.com/postern-proxy/postern/vaultcreds"
)

// CAOptions describes the CA that settings ask for. It uses vault only if the root is kept there.
func CAOptions(settings rules.Settings, vault *vaultcreds.Reader) certs.Options {
	ca := settings.CA
	options := certs.Options{
		Dir: settings.StateDir, CertFile: ca.CertFile, KeyFile: ca.KeyFile, NameConstraints: ca.NameConstraints,
		Warn: func(err error) { fmt.Fprintln(os.Stderr, "postern: warning:", err) },
	}
	if ca.VaultMount != "" {
		options.Remote = vaultPKI{vault, string(ca.VaultMount), ca.Lifetime}
	}
	return options
}

func (s *Service) measureCA() {
	s.metrics.Gauge("postern_ca_root_expiry_timestamp_seconds", "When the root that signs runs out.", func() float64 {
		root, _ := s.authority.Expiry()
		return float64(root.Unix())
	})
	s.metrics.Gauge("postern_ca_intermediate_expiry_timestamp_seconds", "When handshakes start to fail, unless the intermediate is renewed.", func() float64 {
		_, intermediate := s.authority.Expiry()
		return float64(intermediate.Unix())
	})
}

// vaultPKI has a PKI engine's default issuer sign intermediates.
type vaultPKI struct {
	vault    *vaultcreds.Reader
	mount    string
	lifetime time.Duration
}

type pkiReply struct {
	Certificate string   `json:"certificate"`
	Issuer      string   `json:"issuing_ca"`
	Chain       []string `json:"ca_chain"`
}

func (v vaultPKI) SignIntermediate(ctx context.Context, request certs.Request) ([]byte, error) {
	issuer, err := v.issuer(ctx)
	if err != nil {
		return nil, err
	}
	// Vault takes 0 for its default, and the second in hand covers the request's way there.
	backdate := max(min(request.Backdate, time.Since(issuer.NotBefore)-time.Second), time.Second)
	signed, err := v.call(ctx, http.MethodPost, "root/sign-intermediate", map[string]any{
		"csr": string(request.CSR), "common_name": request.CommonName, "exclude_cn_from_sans": true,
		"ttl": int64(max(v.lifetime, time.Second).Seconds()), "not_before_duration": int64(backdate.Seconds()), "max_path_length": 0,
		"permitted_dns_domains": strings.Join(request.PermittedDomains, ","), "excluded_ip_ranges": strings.Join(request.ExcludedRanges, ","),
	})
	if err != nil {
		return nil, err
	}
	if len(signed.Chain) == 0 {
		signed.Chain = []string{signed.Issuer}
	}
	return []byte(signed.Certificate + "\n" + strings.Join(signed.Chain, "\n")), nil
}

func (v vaultPKI) issuer(ctx context.Context) (*x509.Certificate, error) {
	reply, err := v.call(ctx, http.MethodGet, "cert/ca", nil)
	if err != nil {
		return nil, fmt.Errorf("%w; Vault must be up, with a PKI engine at %s that has a default issuer", err, v.mount)
	}
	block, _ := pem.Decode([]byte(reply.Certificate))
	if block == nil {
		return nil, fmt.Errorf("ca.vault: the PKI engine at %s has no CA", v.mount)
	}
	return x509.ParseCertificate(block.Bytes)
}

func (v vaultPKI) call(ctx context.Context, method, path string, body map[string]any) (reply pkiReply, err error) {
	path = v.mount + "/" + path
	if err = v.vault.Request(ctx, method, path, body, &reply); err == nil {
		return reply, nil
	}
	// A refusal's own text is about a route's credential.
	if refused, ok := errors.AsType[*refusal.Error](err); ok {
		err = errors.New(refused.Cause)
	}
	return reply, fmt.Errorf("ca.vault: %s: %w (only Vault can sign: Postern never falls back to a local root)", path, err)
}
