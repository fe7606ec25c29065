package resolver

import (
	"context"
	"net/netip"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/miekg/dns"

	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/rules"
)

// names turns a host into addresses. It keeps nothing between lookups, not
// even the system's files, which change with the network.
type names struct {
	hosts      map[string][]netip.Addr
	servers    []netip.AddrPort
	hostsFile  string
	resolvConf string
	timeout    time.Duration // for one query to one server
}

func newNames(up rules.Upstream) *names {
	n := &names{
		hosts: make(map[string][]netip.Addr), servers: up.DNS,
		hostsFile: "/etc/hosts", resolvConf: "/etc/resolv.conf", timeout: 2 * time.Second,
	}
	for host, addrs := range up.Hosts {
		for _, addr := range addrs {
			n.hosts[host.String()] = append(n.hosts[host.String()], addr.Unmap())
		}
	}
	return n
}

// lookup returns at least one unmapped address for a lower-case host.
func (n *names) lookup(ctx context.Context, host string) ([]netip.Addr, error) {
	if addr, err := netip.ParseAddr(host); err == nil {
		return []netip.Addr{addr.Unmap()}, nil
	}
	if addrs := n.hosts[host]; len(addrs) > 0 {
		return addrs, nil
	}
	if addrs := n.fromHostsFile(host); len(addrs) > 0 {
		return addrs, nil
	}
	servers := n.servers
	if len(servers) == 0 {
		servers = n.systemServers()
	}
	if len(servers) == 0 {
		return nil, dnsFailed("no DNS server is configured")
	}
	return n.fromDNS(ctx, servers, dns.Fqdn(host))
}

func (n *names) fromHostsFile(host string) []netip.Addr {
	text, err := os.ReadFile(n.hostsFile)
	if err != nil {
		return nil // a minimal container has none
	}
	isHost := func(name string) bool { return strings.EqualFold(strings.TrimSuffix(name, "."), host) }
	var addrs []netip.Addr
	for line := range strings.Lines(string(text)) {
		line, _, _ = strings.Cut(line, "#")
		fields := strings.Fields(line)
		if len(fields) < 2 || !slices.ContainsFunc(fields[1:], isHost) {
			continue
		}
		if addr, err := netip.ParseAddr(fields[0]); err == nil {
			addrs = append(addrs, addr.Unmap())
		}
	}
	return addrs
}

func (n *names) systemServers() []netip.AddrPort {
	conf, err := dns.ClientConfigFromFile(n.resolvConf)
	if err != nil {
		return nil
	}
	var servers []netip.AddrPort
	for _, server := range conf.Servers {
		if addr, err := netip.ParseAddr(server); err == nil {
			servers = append(servers, netip.AddrPortFrom(addr, 53))
		}
	}
	return servers
}

// fromDNS asks for both families at once. Some networks drop or fail queries
// for one family, so the other is enough: an address never seen is never dialled.
func (n *names) fromDNS(ctx context.Context, servers []netip.AddrPort, fqdn string) ([]netip.Addr, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	type result struct {
		addrs []netip.Addr
		err   error
	}
	results := make(chan result, 2)
	for _, qtype := range []uint16{dns.TypeA, dns.TypeAAAA} {
		go func() {
			addrs, err := n.ask(ctx, servers, fqdn, qtype)
			results <- result{addrs, err}
		}()
	}
	first := <-results
	if len(first.addrs) > 0 {
		defer time.AfterFunc(n.timeout, cancel).Stop()
	}
	second := <-results
	switch addrs := slices.Concat(first.addrs, second.addrs); {
	case len(addrs) > 0:
		return addrs, nil
	case first.err != nil:
		return nil, first.err
	case second.err != nil:
		return nil, second.err
	default:
		return nil, dnsFailed("the name has no address")
	}
}

func dnsFailed(cause string) error {
	return &refusal.Error{Code: refusal.DNSFailed, What: "the host's name did not resolve", Key: "upstream.dns", Cause: cause}
}
