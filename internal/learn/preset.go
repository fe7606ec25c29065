package learn

import (
	"net/http"
	"net/netip"
	"slices"

	"github.com/postern-proxy/postern/internal/draft"
	"github.com/postern-proxy/postern/rules"
)

// presetAllows reports whether a preset can stand in for the routes to targets.
// One that shares a host with the config cannot: it would change what that host allows.
func (p *proposal) presetAllows(name string, targets []rules.Target) bool {
	policy, err := draft.Route{Preset: name}.Policy()
	if err != nil || slices.ContainsFunc(policy.Routes(), func(r *rules.Route) bool { return p.routed(r.Host()) }) {
		return false
	}
	for _, target := range targets {
		u := p.log.hosts[target]
		if u.refusals.private || slices.ContainsFunc(u.methods, func(method string) bool { return !u.fits(policy, method, target) }) {
			return false
		}
	}
	return true
}

// fits reports whether policy would pass these calls. The log has no paths, so it must pass them on the root and on a made-up one.
func (u *usage) fits(policy *rules.Policy, method string, target rules.Target) bool {
	if _, err := policy.DecideURL(netip.IPv6Loopback(), method, "https://"+target.Authority()+"/"); err != nil {
		return false
	}
	grant, err := policy.DecideURL(netip.IPv6Loopback(), method, "https://"+target.Authority()+"/any/path/at/all/that/a/job/took")
	if err != nil {
		return false
	}
	var short draft.Route
	u.raise(&short, []*rules.Route{grant.Route()})
	return short.Limits == nil && !slices.ContainsFunc(u.redirects, func(to string) bool {
		return new(rules.Redirects).Check(grant, http.StatusFound, http.Header{"Location": {"https://" + to + "/"}}) != nil
	})
}
