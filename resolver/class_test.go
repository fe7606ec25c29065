package resolver

import (
	"math/rand/v2"
	"net/netip"
	"strings"
	"testing"
)

func TestAddressesAreClassedByWhereTheyLead(t *testing.T) {
	own := netip.MustParseAddr("93.184.0.9")
	for want, addrs := range map[Class]string{
		Invalid:     "fe80::1%eth0 2606:4700::1%eth0",
		Public:      "93.184.0.1 168.63.129.17 172.32.0.1 2606:4700::1 ::ffff:93.184.0.1 64:ff9b::93.184.0.1 2002:5db8:1::1",
		Special:     "100.64.0.1 192.0.2.1 198.18.0.1 240.0.0.1 2001:db8::1 4000::1 fec0::1 ::93.184.0.1 64:ff9b:1::93.184.0.1",
		Private:     "10.0.0.1 172.16.0.1 192.168.0.1 fd12::1 64:ff9b::10.0.0.1 fd12::5efe:93.184.0.1",
		ThisMachine: "93.184.0.9 ::ffff:93.184.0.9 64:ff9b::93.184.0.9",
		Loopback:    "127.0.0.1 127.9.9.9 ::1 ::ffff:127.0.0.1 2002:7f00:1::",
		Unspecified: "0.0.0.0 0.1.2.3 :: ::ffff:0.0.0.0",
		Multicast:   "224.0.0.1 239.1.1.1 255.255.255.255 ff02::1",
		LinkLocal:   "169.254.1.1 fe80::1 64:ff9b::169.254.1.1",
		Metadata: "169.254.169.254 169.254.170.2 fd00:ec2::254 fd20:ce::254 168.63.129.16 100.100.100.200 192.0.0.192 " +
			"64:ff9b:1::169.254.169.254 64:ff9b:1:a9fe:a9:fe00:: 64:ff9b:1:0:a9:fea9:fe00:0 ::ffff:0:169.254.169.254",
	} {
		for addr := range strings.FieldsSeq(addrs) {
			if got := Classify(netip.MustParseAddr(addr), own); got != want {
				t.Errorf("%s is %v, want %v", addr, got, want)
			}
		}
	}
	if got := Classify(netip.Addr{}); got != Invalid || got.Openable() {
		t.Errorf("the zero address is %v", got)
	}
}

func TestWrappingAnAddressDoesNotChangeItsClass(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	samples := [][4]byte{{169, 254, 169, 254}, {168, 63, 129, 16}, {100, 100, 100, 200}}
	for range 3000 {
		n := random.Uint32()
		samples = append(samples, [4]byte{byte(n >> 24), byte(n >> 16), byte(n >> 8), byte(n)})
	}
	for _, v := range samples {
		want := Classify(netip.AddrFrom4(v))
		for form, b := range map[string][16]byte{
			"mapped": {10: 0xff, 0xff, v[0], v[1], v[2], v[3]},
			"NAT64":  {0, 0x64, 0xff, 0x9b, 12: v[0], v[1], v[2], v[3]},
			"6to4":   {0x20, 2, v[0], v[1], v[2], v[3], 15: 1},
			"Teredo": {0x20, 1, 0, 0, 93, 184, 0, 1, 12: ^v[0], ^v[1], ^v[2], ^v[3]},
			"ISATAP": {0x26, 6, 8: 2, 0, 0x5e, 0xfe, v[0], v[1], v[2], v[3]},
		} {
			if got := Classify(netip.AddrFrom16(b)); got != want {
				t.Fatalf("%v as %s is %v, want %v", v, form, got, want)
			}
		}
	}
}
