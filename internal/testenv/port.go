package testenv

import (
	"fmt"
	"math/rand/v2"
	"net"
)

// Linux and macOS pick ports of their own from 32768 up.
const (
	firstPort = 12000
	portPairs = 10000
)

// ReserveAddress returns a loopback host:port, for TCP and UDP, that no other test takes
// before t ends, even while nothing listens there. The kernel never gives the port to an
// outgoing connection or a listener on port 0, and a listener on the next port keeps
// other callers off it, in this process and in others.
func ReserveAddress(t T) string {
	t.Helper()
	var err error
	for range 100 {
		port := firstPort + 2*rand.IntN(portPairs)
		var claim net.Listener
		if claim, err = net.Listen("tcp4", loopback(port+1)); err != nil {
			continue
		}
		t.Cleanup(func() { _ = claim.Close() })
		if err = unused(loopback(port)); err == nil {
			return loopback(port)
		}
	}
	t.Fatal("no port is free: ", err)
	return ""
}

func loopback(port int) string { return fmt.Sprint("127.0.0.1:", port) }

// unused fails where some other program has the address.
func unused(address string) error {
	stream, err := net.Listen("tcp4", address)
	if err != nil {
		return err
	}
	defer stream.Close()
	packets, err := net.ListenPacket("udp4", address)
	if err != nil {
		return err
	}
	return packets.Close()
}
