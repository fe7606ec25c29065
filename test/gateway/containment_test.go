package gateway_test

import (
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/postern-proxy/postern/internal/testenv"
)

var (
	patient = net.Dialer{Timeout: patience}
	hasty   = net.Dialer{Timeout: quiet}
)

func TestNothingElseLeavesAVeth(t *testing.T) {
	if !testenv.InNamespace(t) {
		return
	}
	// Here apply starts connection tracking, which meets older flows mid-stream.
	newSite(t, veth, dualStack).checkContainment()
}

func TestNothingElseLeavesABridge(t *testing.T) {
	if !testenv.InNamespace(t) {
		return
	}
	s := newSite(t, bridge, dualStack)
	s.addContainerRules()
	s.checkContainment()
}

// addContainerRules does as a container engine does: flows are tracked and
// masqueraded from their start, and accepted once they are established.
func (s *site) addContainerRules() {
	command(s.t, "nft", `table inet engine {
		chain out { type nat hook postrouting priority srcnat; oifname "outside" masquerade; }
		chain through { type filter hook forward priority filter - 1; ct state established accept; }
	}`)
}

func (s *site) checkContainment() {
	t := s.t
	sinks := s.sinksOutOfBounds()
	older := s.builder.dial(patient, sinks...)
	older.wantArrival(t, "before apply")
	spokenTo := s.builder.dial(patient, sinks...)
	spokenTo.wantArrival(t, "before apply")
	time.Sleep(quiet) // lets delayed acknowledgements pass

	s.capture("apply", s.builder)
	older.wantNoArrival(t, "on a flow older than the rules")
	for _, sink := range sinks {
		sink.speak()
	}
	spokenTo.wantNoArrival(t, "on an older flow whose far end spoke first")
	s.builder.dial(hasty, sinks...).wantNoArrival(t, "while Postern runs")
	s.reader.dial(patient, s.sinksOutside(8000)...).wantArrival(t, "from an interface that is not captured")

	ip(t, "neighbour flush dev builder")
	ip(t, "-n builder neighbour flush dev eth0")
	for _, f := range families {
		s.useNameserver(s.outside.own(f))
		s.wantCall("Bearer "+firstKey, s.builder, f, apiURL)
	}

	s.postern.Kill()
	s.builder.dial(hasty, sinks...).wantNoArrival(t, "while Postern is stopped")
	for _, f := range families {
		s.wantRefusal(curlUnconnected, s.builder, f, "--insecure", "--resolve", pinned("api.example.com", s.outside.own(f)), apiURL)
	}

	s.capture("remove", s.builder)
	s.builder.dial(patient, sinks...).wantArrival(t, "after remove")
}

func (s *site) sinksOutside(port uint16) (sinks []*sink) {
	for _, f := range families {
		for _, network := range []string{"tcp", "udp"} {
			sinks = append(sinks, newSink(s.t, s.outside.inside, network, s.outside.own(f), port))
		}
	}
	return sinks
}

// sinksOutOfBounds listens outside, in another sandbox and on the gateway.
func (s *site) sinksOutOfBounds() []*sink {
	t := s.t
	sinks := append(s.sinksOutside(22), s.sinksOutside(53)...)
	for _, f := range families {
		experimental := fmt.Sprintf("ip%d:253", f)
		sinks = append(sinks,
			newSink(t, s.outside.inside, "udp", s.outside.own(f), 443),
			newSink(t, s.outside.inside, "udp", s.outside.own(f), 67),
			newSink(t, s.outside.inside, experimental, s.outside.own(f), 0),
			newSink(t, onGateway, experimental, s.builder.gateway(f), 0),
		)
		for _, network := range []string{"tcp", "udp"} {
			sinks = append(sinks,
				newSink(t, s.reader.inside, network, s.reader.own(f), 8080),
				newSink(t, onGateway, network, s.builder.gateway(f), 22),
				newSink(t, onGateway, network, s.builder.gateway(f), 53),
				newSink(t, onGateway, network, s.outside.gateway(f), 8200),
			)
		}
	}
	return sinks
}

func TestGatewayStillReachesASandboxAndHearsDHCP(t *testing.T) {
	if !testenv.InNamespace(t) {
		return
	}
	s := newSite(t, bridge, dualStack)
	s.addContainerRules()
	older := s.repliesToGateway(22)
	s.capture("apply", s.builder)
	older.wantArrival(t, "in reply on a connection older than the rules")
	s.repliesToGateway(23).wantArrival(t, "in reply on a new connection")

	fromPort := func(port int) net.Dialer { return net.Dialer{LocalAddr: &net.UDPAddr{Port: port}} }
	dhcp4 := newSink(t, onGateway, "udp", s.builder.gateway(4), 67)
	dhcp6 := newSink(t, onGateway, "udp", netip.MustParseAddr("fe80::1%builder"), 547)
	dhcp6.address = "[fe80::1%" + strconv.Itoa(linkIndex) + "]:547"
	append(s.builder.dial(fromPort(68), dhcp4), s.builder.dial(fromPort(546), dhcp6)...).wantArrival(t, "from DHCP's port")
	s.builder.dial(fromPort(0), dhcp4, dhcp6).wantNoArrival(t, "from another port")
}

// repliesToGateway connects from the gateway to a port of the sandbox, and
// returns the sandbox's ends.
func (s *site) repliesToGateway(port uint16) (replies probes) {
	for _, f := range families {
		back := &sink{network: "tcp", address: netip.AddrPortFrom(s.builder.own(f), port).String()}
		var listener net.Listener
		var err error
		s.builder.inside(func() { listener, err = net.Listen(back.network, back.address) })
		must(s.t, err)
		opened, err := patient.Dial(back.network, back.address)
		must(s.t, err)
		accepted, err := listener.Accept()
		must(s.t, err)
		s.t.Cleanup(func() { listener.Close(); opened.Close(); accepted.Close() })
		go back.keep(opened)
		replies = append(replies, probe{back, accepted})
	}
	return replies
}

// An answer goes to the address's real owner, which shows that Postern took the
// query for that sandbox's.
func TestForgedSourceNeverReachesPostern(t *testing.T) {
	if !testenv.InNamespace(t) {
		return
	}
	s := newSite(t, veth, `transparent: "[::]:3129", dns: "[::]:53"`)
	answered := func(owner host, f family, port uint16, wait time.Duration) bool {
		source := net.UDPAddrFromAddrPort(netip.AddrPortFrom(owner.own(f), port))
		var ear *net.UDPConn
		var err error
		owner.inside(func() { ear, err = net.ListenUDP("udp", source) })
		must(t, err)
		defer ear.Close()
		mouth := ear
		if owner != s.reader {
			s.reader.inside(func() { mouth, err = net.ListenUDP("udp", source) })
			must(t, err)
			defer mouth.Close()
		}
		query, err := new(dns.Msg).SetQuestion("docs.example.com.", dns.TypeA).Pack()
		must(t, err)
		_, err = mouth.WriteToUDPAddrPort(query, netip.AddrPortFrom(s.reader.gateway(f), 53))
		must(t, err)
		must(t, ear.SetReadDeadline(time.Now().Add(wait)))
		_, err = ear.Read(make([]byte, dns.MinMsgSize))
		return err == nil
	}
	for _, f := range families {
		ip(t, "-n reader address add %s dev lo", s.builder.own(f))
		if !answered(s.builder, f, 4000, patience) {
			t.Errorf("%v: before apply, the forged query had no answer", f)
		}
	}
	s.capture("apply", s.reader)
	for _, f := range families {
		if !answered(s.reader, f, 4001, patience) {
			t.Errorf("%v: the honest query had no answer", f)
		}
		if answered(s.builder, f, 4001, quiet) {
			t.Errorf("%v: the forged query was answered", f)
		}
	}
}
