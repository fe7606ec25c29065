package resolver

import (
	"net/netip"
	"strings"

	"github.com/miekg/dns"
)

const (
	answerTTL     = 10 // seconds; a reload that removes a route is soon seen
	dnsHeaderSize = 12
)

// respond returns the reply to a packet, at most limit bytes long, or nil if
// the packet deserves none.
func (s *DNSServer) respond(packet []byte, source, local netip.Addr, limit int) []byte {
	var query dns.Msg
	err := query.Unpack(packet)
	if len(packet) < dnsHeaderSize || query.Response {
		return nil
	}
	reply := new(dns.Msg).SetReply(&query)
	// Stub resolvers take an empty answer without these for a referral, and try again.
	reply.Authoritative, reply.RecursionAvailable = true, true
	edns := query.IsEdns0()
	if edns != nil {
		reply.SetEdns0(ednsSize, false)
	}
	switch {
	case err != nil || len(query.Question) != 1:
		reply.Rcode = dns.RcodeFormatError
	case query.Opcode != dns.OpcodeQuery:
		reply.Rcode = dns.RcodeNotImplemented
	case edns != nil && edns.Version() != 0:
		reply.Rcode = dns.RcodeBadVers
	case query.Question[0].Qclass != dns.ClassINET:
		reply.Rcode = dns.RcodeRefused
	case s.Allow == nil || !s.Allow(source.WithZone("").Unmap(), strings.TrimSuffix(query.Question[0].Name, ".")):
		reply.Rcode = dns.RcodeNameError
	default:
		reply.Answer = s.records(query.Question[0], local)
	}
	reply.Truncate(limit)
	wire, err := reply.Pack()
	if err != nil {
		return nil
	}
	return wire
}

func (s *DNSServer) records(q dns.Question, local netip.Addr) []dns.RR {
	addrs := s.Answer
	if len(addrs) == 0 {
		addrs = []netip.Addr{local}
	}
	if s.Tunnel != nil {
		if own, ok := s.Tunnel(strings.TrimSuffix(q.Name, ".")); ok {
			addrs = []netip.Addr{own}
		}
	}
	head := dns.RR_Header{Name: q.Name, Rrtype: q.Qtype, Class: dns.ClassINET, Ttl: answerTTL}
	var records []dns.RR
	for _, addr := range addrs {
		switch addr = addr.Unmap(); {
		case addr.IsUnspecified():
		case q.Qtype == dns.TypeA && addr.Is4():
			records = append(records, &dns.A{Hdr: head, A: addr.AsSlice()})
		case q.Qtype == dns.TypeAAAA && addr.Is6():
			records = append(records, &dns.AAAA{Hdr: head, AAAA: addr.AsSlice()})
		}
	}
	return records
}
