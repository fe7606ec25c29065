package rig

import (
	"net"
	"strings"
	"sync"
	"testing"

	"github.com/miekg/dns"
)

// DNS is the only resolver that a Lab's proxy knows.
type DNS struct {
	Address string

	mu      sync.Mutex
	records map[string][]string
	queries map[string]int
}

func startDNS(t *testing.T) *DNS {
	t.Helper()
	conn, err := net.ListenPacket("udp", "127.0.0.1:0")
	Check(t, err)
	d := &DNS{Address: conn.LocalAddr().String(), records: map[string][]string{}, queries: map[string]int{}}
	server := &dns.Server{PacketConn: conn, Handler: dns.HandlerFunc(d.answer)}
	go func() { _ = server.ActivateAndServe() }()
	t.Cleanup(func() { _ = conn.Close() })
	return d
}

// Set replaces a name's addresses. Outside a network namespace, give loopback addresses only.
func (d *DNS) Set(name string, addresses ...string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.records[dns.Fqdn(name)] = addresses
}

// Queries counts the queries for a name, of any type.
func (d *DNS) Queries(name string) int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.queries[dns.Fqdn(name)]
}

func (d *DNS) answer(w dns.ResponseWriter, query *dns.Msg) {
	d.mu.Lock()
	defer d.mu.Unlock()
	asked, reply := query.Question[0], new(dns.Msg).SetReply(query)
	name := strings.ToLower(asked.Name)
	d.queries[name]++
	if d.records[name] == nil {
		reply.Rcode = dns.RcodeNameError
	}
	head := dns.RR_Header{Name: asked.Name, Rrtype: asked.Qtype, Class: dns.ClassINET, Ttl: 300}
	for _, address := range d.records[name] {
		switch v6 := strings.Contains(address, ":"); {
		case !v6 && asked.Qtype == dns.TypeA:
			reply.Answer = append(reply.Answer, &dns.A{Hdr: head, A: net.ParseIP(address)})
		case v6 && asked.Qtype == dns.TypeAAAA:
			reply.Answer = append(reply.Answer, &dns.AAAA{Hdr: head, AAAA: net.ParseIP(address)})
		}
	}
	_ = w.WriteMsg(reply)
}
