package service

import (
	"errors"
	"fmt"
	"iter"
	"net"
	"net/netip"

	"github.com/postern-proxy/postern/rules"
)

// Listeners are the sockets that a Service answers on. A nil one is off.
type Listeners struct {
	Proxy       net.Listener
	Transparent []net.Listener
	DNSPackets  net.PacketConn
	DNSStreams  net.Listener
	Metrics     net.Listener
	Admin       net.Listener
}

// Listen opens the listeners that a config names: all of them, or none.
func Listen(config rules.Listen) (*Listeners, error) {
	var failures []error
	open := func(key string, address netip.AddrPort) net.Listener {
		if !address.IsValid() {
			return nil
		}
		listener, err := net.ListenTCP(network("tcp", address), net.TCPAddrFromAddrPort(address))
		if err != nil {
			failures = append(failures, fmt.Errorf("listen.%s: %w", key, err))
			return nil
		}
		return listener
	}
	l := &Listeners{Proxy: open("proxy", config.Proxy), DNSStreams: open("dns", config.DNS), Metrics: open("metrics", config.Metrics)}
	l.Admin = open("admin", config.Admin)
	for _, address := range config.Transparent {
		l.Transparent = append(l.Transparent, open("transparent", address))
	}
	if l.DNSStreams != nil {
		address := netip.AddrPortFrom(config.DNS.Addr(), netip.MustParseAddrPort(l.DNSStreams.Addr().String()).Port())
		if packets, err := net.ListenUDP(network("udp", address), net.UDPAddrFromAddrPort(address)); err != nil {
			failures = append(failures, fmt.Errorf("listen.dns: %w", err))
		} else {
			l.DNSPackets = packets
		}
	}
	if failures != nil {
		l.Close()
		return nil, errors.Join(failures...)
	}
	return l, nil
}

// network keeps 0.0.0.0 to IPv4, which Go would widen to both families.
func network(protocol string, address netip.AddrPort) string {
	if address.Addr().Is4() {
		return protocol + "4"
	}
	return protocol
}

// All yields each open TCP listener with its config key.
func (l *Listeners) All() iter.Seq2[string, net.Listener] {
	return func(yield func(string, net.Listener) bool) {
		more := true
		visit := func(key string, listener net.Listener) {
			if more && listener != nil {
				more = yield(key, listener)
			}
		}
		visit("proxy", l.Proxy)
		for _, listener := range l.Transparent {
			visit("transparent", listener)
		}
		visit("dns", l.DNSStreams)
		visit("metrics", l.Metrics)
		visit("admin", l.Admin)
	}
}

func (l *Listeners) addresses() []string {
	var addresses []string
	for _, listener := range l.All() {
		addresses = append(addresses, listener.Addr().String())
	}
	return addresses
}

// Close closes them all.
func (l *Listeners) Close() {
	for _, listener := range l.All() {
		_ = listener.Close()
	}
	if l.DNSPackets != nil {
		_ = l.DNSPackets.Close()
	}
}
