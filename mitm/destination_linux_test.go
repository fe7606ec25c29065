package mitm

import (
	"fmt"
	"net"
	"net/netip"
	"os/exec"
	"testing"

	"github.com/postern-proxy/postern/internal/testenv"
)

func TestRedirectedConnectionKeepsItsOriginalDestination(t *testing.T) {
	nft, ip := testenv.Program(t, "nft"), testenv.Program(t, "ip")
	if !testenv.InNamespace(t) {
		return
	}
	for _, command := range [][]string{
		{ip, "address", "add", "2001:db8::7/128", "dev", "lo", "nodad"},
		{nft, "add table inet t; add chain inet t out { type nat hook output priority -100; }; add rule inet t out tcp dport 8443 redirect to :3129"},
	} {
		if out, err := exec.CommandContext(t.Context(), command[0], command[1:]...).CombinedOutput(); err != nil {
			t.Fatal(fmt.Sprint(command), err, string(out))
		}
	}
	r := newRig(t)
	r.serve(r.ServeTransparent, must(net.Listen("tcp", ":3129")))
	for _, addr := range []string{"127.0.0.7:8443", "[2001:db8::7]:8443", "127.0.0.7:3129", "[::1]:3129"} {
		destination := netip.MustParseAddrPort(addr)
		want(t, exchange(r.secure(r.dial(addr), destination.Addr().String()), get), "200 HTTP/1.1 /")
		from := <-r.arrived
		want(t, from.Destination, destination)
		want(t, from.Source.Is4(), destination.Addr().Is4())
	}
}
