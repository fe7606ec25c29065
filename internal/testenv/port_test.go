package testenv

import (
	"net"
	"net/netip"
	"testing"
)

func TestAReservedAddressIsGivenOnceAndCanBeBound(t *testing.T) {
	// Among this many draws, some pick the same port.
	seen := map[string]bool{}
	for range 400 {
		address := ReserveAddress(t)
		if seen[address] || netip.MustParseAddrPort(address).Port() >= 32768 {
			t.Fatalf("%s was given before, or is the kernel's to give", address)
		}
		seen[address] = true
	}
	listener, err := net.Listen("tcp", ReserveAddress(t))
	must(t, err)
	defer listener.Close()
	if unused(listener.Addr().String()) == nil {
		t.Error("a port with a listener counts as unused")
	}
}
