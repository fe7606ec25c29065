package certs

import (
	"crypto/x509"
	"net"
	"slices"
	"strings"

	"github.com/postern-proxy/postern/internal/refusal"
)

var errOutsideConstraints = &refusal.Error{
	Code: refusal.RequestNotAllowed, What: "the host is outside the CA's name constraints",
	Key: "ca.name_constraints", Cause: "the host is outside the CA's name constraints",
}

// constrain also rules out every address, which a list of domains alone would leave open.
func constrain(template *x509.Certificate, domains []string) {
	if len(domains) == 0 {
		return
	}
	template.PermittedDNSDomains, template.PermittedDNSDomainsCritical = domains, true
	for _, size := range []int{net.IPv4len, net.IPv6len} {
		template.ExcludedIPRanges = append(template.ExcludedIPRanges, &net.IPNet{IP: make(net.IP, size), Mask: make(net.IPMask, size)})
	}
}

// permits is whether a client would let the chain vouch for host.
func (s *signer) permits(host string) bool {
	ip := net.ParseIP(host)
	hasIP := func(r *net.IPNet) bool { return r.Contains(ip) }
	return !slices.ContainsFunc(s.chain, func(cert *x509.Certificate) bool {
		if ip != nil {
			return slices.ContainsFunc(cert.ExcludedIPRanges, hasIP) || len(cert.PermittedIPRanges) > 0 && !slices.ContainsFunc(cert.PermittedIPRanges, hasIP)
		}
		return under(host, cert.ExcludedDNSDomains) || len(cert.PermittedDNSDomains) > 0 && !under(host, cert.PermittedDNSDomains)
	})
}

// confinedTo is whether the chain itself rules out every name beyond domains, and every address.
func (s *signer) confinedTo(domains []string) bool {
	if len(domains) == 0 {
		return true
	}
	return s.excludesAll(net.IPv4len) && s.excludesAll(net.IPv6len) && slices.ContainsFunc(s.chain, func(cert *x509.Certificate) bool {
		return len(cert.PermittedDNSDomains) > 0 &&
			!slices.ContainsFunc(cert.PermittedDNSDomains, func(name string) bool { return !under(strings.ToLower(name), domains) })
	})
}

// excludesAll is whether the chain rules out every address of this many bytes.
func (s *signer) excludesAll(size int) bool {
	return slices.ContainsFunc(s.chain, func(cert *x509.Certificate) bool {
		return slices.ContainsFunc(cert.ExcludedIPRanges, func(r *net.IPNet) bool { return slices.Equal(r.Mask, make(net.IPMask, size)) })
	})
}

// under reads a domain with a leading dot as only the names below it.
func under(name string, domains []string) bool {
	return slices.ContainsFunc(domains, func(domain string) bool {
		domain = strings.ToLower(domain)
		return domain == "" || name == domain || strings.HasSuffix(name, "."+strings.TrimPrefix(domain, "."))
	})
}
