package resolver

import (
	"context"
	"net/netip"
	"strings"

	"github.com/miekg/dns"
)

const (
	ednsSize    = 1232 // fits the smallest IPv6 MTU, so answers are not fragmented
	queryRounds = 2    // a datagram may be lost
	maxAliases  = 16
)

// ask tries the servers in turn until one gives a usable answer, which may be empty.
func (n *names) ask(ctx context.Context, servers []netip.AddrPort, fqdn string, qtype uint16) ([]netip.Addr, error) {
	var err error
	for i := 0; i < queryRounds*len(servers); i++ {
		var addrs []netip.Addr
		addrs, err = n.askServer(ctx, servers[i%len(servers)], fqdn, qtype)
		if err == nil || ctx.Err() != nil {
			return addrs, err
		}
	}
	return nil, err
}

func (n *names) askServer(ctx context.Context, server netip.AddrPort, fqdn string, qtype uint16) ([]netip.Addr, error) {
	query := new(dns.Msg).SetQuestion(fqdn, qtype).SetEdns0(ednsSize, false)
	reply, err := n.exchange(ctx, "udp", server, query)
	if err == nil && reply.Rcode == dns.RcodeFormatError { // a server from before EDNS
		query.Extra = nil
		reply, err = n.exchange(ctx, "udp", server, query)
	}
	if reply != nil && reply.Truncated { // it may be cut mid-record, and so come with an error
		reply, err = n.exchange(ctx, "tcp", server, query)
	}
	switch {
	case err != nil:
		return nil, dnsFailed("no DNS server answered")
	case reply.Rcode != dns.RcodeSuccess && reply.Rcode != dns.RcodeNameError:
		return nil, dnsFailed("the DNS server reported a failure")
	case !answers(reply, query.Question[0]):
		return nil, dnsFailed("the DNS reply does not answer the question")
	case reply.Rcode == dns.RcodeNameError:
		return nil, nil
	default:
		return followChain(reply.Answer, fqdn, qtype)
	}
}

func (n *names) exchange(ctx context.Context, network string, server netip.AddrPort, query *dns.Msg) (*dns.Msg, error) {
	client := dns.Client{Net: network, Timeout: n.timeout}
	conn, err := client.DialContext(ctx, server.String())
	if err != nil {
		return nil, err
	}
	// The library obeys a context's deadline, but not its cancellation.
	hangUp := func() { _ = conn.Close() }
	defer hangUp()
	defer context.AfterFunc(ctx, hangUp)()
	reply, _, err := client.ExchangeWithConnContext(ctx, query, conn)
	return reply, err
}

func answers(reply *dns.Msg, asked dns.Question) bool {
	if !reply.Response || reply.Truncated || reply.Opcode != dns.OpcodeQuery || len(reply.Question) != 1 {
		return false
	}
	got := reply.Question[0]
	return got.Qtype == asked.Qtype && got.Qclass == asked.Qclass && strings.EqualFold(got.Name, asked.Name)
}

// followChain returns the addresses that belong to name or to its aliases.
// Records for any other name are ignored.
func followChain(records []dns.RR, name string, qtype uint16) ([]netip.Addr, error) {
	var addrs []netip.Addr
	for range maxAliases {
		alias := ""
		for _, record := range records {
			head := record.Header()
			wanted := head.Rrtype == qtype || head.Rrtype == dns.TypeCNAME
			if !wanted || head.Class != dns.ClassINET || !strings.EqualFold(head.Name, name) {
				continue
			}
			switch record := record.(type) {
			case *dns.CNAME:
				alias = record.Target
			case *dns.A:
				addrs = append(addrs, fromIP(record.A))
			case *dns.AAAA:
				addrs = append(addrs, fromIP(record.AAAA))
			}
		}
		if alias == "" {
			return addrs, nil
		}
		name = alias
	}
	return nil, dnsFailed("the CNAME chain is too long")
}
