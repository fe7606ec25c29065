package doctor

import (
	"cmp"
	"context"
	"errors"
	"strings"

	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/resolver"
	"github.com/postern-proxy/postern/rules"
	"github.com/postern-proxy/postern/vaultcreds"
)

// outboundChecks goes through the proxy's own resolver and credential reader, so it meets the refusals that a call would.
func outboundChecks(policy *rules.Policy) (checks []check, done func()) {
	settings := policy.Settings()
	reader, err := vaultcreds.New(vaultcreds.Options{Vault: settings.Vault, UseVault: policy.UsesVault()})
	if err != nil {
		checks = append(checks, known("vault", failed(err.Error(), "correct the config's vault keys, or the VAULT_ variables")))
		reader = new(vaultcreds.Reader)
	} else {
		checks = credentialChecks(policy, reader)
	}
	shared, reserved, closeStore := storeChecks(settings.Store, reader)
	checks = append(checks, shared...)
	closeClients := func() { closeStore(); reader.Close() }
	if vault := reader.VaultAddress(); vault != "" {
		reserved = append(reserved, vault)
	}
	pool, err := resolver.NewPool(resolver.Options{Upstream: settings.Upstream, Reserved: reserved})
	if err != nil {
		return append(checks, known("upstream", failed(err.Error(), "correct the config's upstream keys"))), closeClients
	}
	return append(checks, hostChecks(policy, pool)...), func() { pool.Close(); closeClients() }
}

func credentialChecks(policy *rules.Policy, reader *vaultcreds.Reader) (checks []check) {
	seen := map[rules.Secret]bool{{}: true}
	try := func(name string, secret rules.Secret) {
		if seen[secret] {
			return
		}
		seen[secret] = true
		checks = append(checks, check{name, func(ctx context.Context) Finding {
			if strings.Contains(secret.Vault.Path, rules.WorkspacePlaceholder) {
				return skipped("no listed sandbox has a workspace to try " + secret.Source() + " with")
			}
			if err := reader.Try(ctx, secret); err != nil {
				finding := refused(err)
				finding.Detail = secret.Source() + ": " + finding.Detail
				return finding
			}
			return passed(secret.Source() + " can be read")
		}})
	}
	for _, route := range policy.Routes() {
		for _, credential := range route.Credentials() {
			for _, workspace := range policy.WorkspacesOn(route) {
				try("credential of "+route.Name(), credential.In(workspace).Secret)
			}
		}
	}
	for _, own := range policy.Settings().OwnSecrets() {
		try("a key of Postern's own", own)
	}
	return checks
}

func hostChecks(policy *rules.Policy, pool *resolver.Pool) (checks []check) {
	// Two routes to one host can differ in their addresses, but a preset's routes do not.
	type origin struct {
		host string
		line int
	}
	seen := map[origin]bool{}
	for _, route := range policy.Routes() {
		if key := (origin{route.Host(), route.Line()}); !seen[key] {
			seen[key] = true
			checks = append(checks, check{"host " + route.Host(), func(ctx context.Context) Finding {
				return checkHost(ctx, pool, policy.GrantFor(route), route)
			}})
		}
	}
	return checks
}

func checkHost(ctx context.Context, pool *resolver.Pool, grant *rules.Grant, route *rules.Route) Finding {
	if strings.HasPrefix(route.Host(), "*") {
		return skipped("a wildcard names no host to test")
	}
	if route.IsTunnel() { // which need not speak TLS
		conn, err := pool.DialTunnel(ctx, grant)
		if err != nil {
			return refused(err)
		}
		_ = conn.Close()
		return passed("connected")
	}
	conn, err := pool.Connect(ctx, grant, resolver.Want{Fresh: true})
	if err != nil {
		return refused(err)
	}
	conn.Release()
	if !grant.Target().TLS {
		return passed("connected")
	}
	return passed("connected, and its certificate is trusted")
}

// refused explains an error from resolver or vaultcreds, which is a refusal or the check's own deadline.
func refused(err error) Finding {
	r, ok := errors.AsType[*refusal.Error](err)
	if !ok {
		return failed("there was no answer in time", "check this machine's network, and upstream.dns")
	}
	return failed(string(r.Code)+": "+cmp.Or(r.Cause, r.What), remedy(r))
}

func remedy(r *refusal.Error) string {
	switch {
	case r.Code == refusal.DNSFailed:
		return "check the host's spelling, and upstream.dns or /etc/resolv.conf; or list it in upstream.hosts"
	case r.Code == refusal.OriginUntrusted:
		return "if a private CA signed the origin's certificate, name it in upstream.ca_file"
	case r.Code == refusal.AddressNotPublic && r.Key == "routes[].addresses":
		return "if the host is meant to be internal, list its address or range in the route's addresses"
	case r.Key != "":
		return "check " + r.Key + ", and what it names"
	case r.Code == refusal.AddressNotPublic:
		return "no route can open this address: correct the host or its DNS record"
	case r.Code == refusal.CredentialUnavailable:
		return "see `vault status`; a sealed Vault needs `vault operator unseal`"
	default:
		return "check the host's port and any firewall; behind a corporate proxy, set upstream.proxy"
	}
}
