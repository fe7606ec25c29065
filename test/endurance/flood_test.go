//go:build endurance && linux

package endurance

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/internal/testenv"
	"github.com/postern-proxy/postern/test/rig"
)

// flood is each, with the bystander's calls in the midst of it.
func (c *crowd) flood(n int, do func(i int) error) {
	c.site.t.Helper()
	c.each(n, func(i int) error {
		if i == n/2 {
			c.site.wantServed()
		}
		return do(i)
	})
}

func TestFloodOfNewNames(t *testing.T) {
	s := start(t, rig.New(t), "  - host: \"*.example.org\"\n")
	crowd := s.crowd(1)
	crowd.flood(2000, func(i int) error {
		// The route allows these names, so each costs a lookup as well as a certificate.
		conn, err := crowd.get(i, fmt.Sprintf("n%d.example.org:443", i), "/", refusal.DNSFailed.Status())
		if err != nil {
			return err
		}
		return conn.Close()
	})
	s.wantBase(0)
}

func TestFloodOfHTTP2Resets(t *testing.T) {
	lab := rig.New(t)
	api := lab.Origin("api.example.com", func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
	s := start(t, lab, api.Route(lab.Key(), patient))
	var block, frames bytes.Buffer
	for _, field := range [][2]string{{":method", "GET"}, {":scheme", "https"}, {":authority", api.Host}, {":path", "/"}} {
		rig.Check(t, hpack.NewEncoder(&block).WriteField(hpack.HeaderField{Name: field[0], Value: field[1], Sensitive: true}))
	}
	framer := http2.NewFramer(&frames, nil)
	rig.Check(t, framer.WriteSettings())
	for id := uint32(1); id < 2*1000; id += 2 {
		rig.Check(t, framer.WriteHeaders(http2.HeadersFrameParam{StreamID: id, BlockFragment: block.Bytes(), EndStream: true, EndHeaders: true}))
		rig.Check(t, framer.WriteRSTStream(id, http2.ErrCodeCancel))
	}
	rig.Check(t, framer.WriteGoAway(0, http2.ErrCodeNo, nil))
	crowd := s.crowd(1)
	crowd.flood(100, func(i int) error {
		conn, err := crowd.secure(i, api.Host, http2.ClientPreface, "h2")
		if err != nil {
			return err
		}
		_, _ = conn.Write(frames.Bytes()) // Postern may hang up first
		_ = conn.SetReadDeadline(time.Now().Add(300 * time.Millisecond))
		_, _ = io.Copy(io.Discard, conn)
		return nil
	})
	rig.Equal(t, "the resets became calls", s.Metric("postern_calls_total") > 1000, true)
	crowd.leave()
	s.wantBase(32)
}

func TestFloodOfDNSQueries(t *testing.T) {
	lab := rig.New(t)
	lab.Nameserver = testenv.ReserveAddress(t)
	s := start(t, lab, "")
	ask := func(source, name string, times, rcode int) error {
		client := dns.Client{Timeout: rig.Patience, Dialer: &net.Dialer{LocalAddr: &net.UDPAddr{IP: net.ParseIP(source)}}}
		conn, err := client.Dial(lab.Nameserver)
		if err != nil {
			return err
		}
		defer conn.Close()
		for i := range times {
			reply, _, err := client.ExchangeWithConn(new(dns.Msg).SetQuestion(strings.Replace(name, "*", fmt.Sprint(i), 1), dns.TypeA), conn)
			if err != nil || reply.Rcode != rcode {
				return fmt.Errorf("%s: got %v, %v", name, reply, err)
			}
		}
		return nil
	}
	s.crowd(1).flood(500, func(i int) error {
		if i%50 == 25 {
			return ask("127.0.0.200", s.calm.Name+".", 1, dns.RcodeSuccess)
		}
		return ask("127.0.0.10", fmt.Sprintf("*.n%d.example.org.", i), 100, dns.RcodeNameError)
	})
	rig.Equal(t, "queries that were forwarded", lab.DNS.Queries("0.n0.example.org"), 0)
	s.wantBase(0)
}
