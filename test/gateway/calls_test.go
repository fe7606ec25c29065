package gateway_test

import (
	"fmt"
	"net/netip"
	"os"
	"strings"
	"testing"

	"github.com/postern-proxy/postern/internal/testenv"
)

// The starts of curl's own errors.
const (
	curlUnresolved  = "curl: (6)"
	curlUnconnected = "curl: (7)"
	curlTimedOut    = "curl: (28)"
)

// pinned makes curl send a host's HTTPS calls to an address without asking DNS.
func pinned(name string, address netip.Addr) string {
	return name + ":443:" + strings.TrimSuffix(netip.AddrPortFrom(address, 0).String(), ":0")
}

func TestCapturedCallArrivesKeyedAndFollowsRotation(t *testing.T) {
	if !testenv.InNamespace(t) {
		return
	}
	s := newSite(t, veth, dualStack)
	s.capture("apply", s.builder)
	key := firstKey
	for _, f := range families {
		s.useNameserver(s.outside.own(f)) // where no DNS server runs
		s.wantCall("Bearer "+key, s.builder, f, "--http1.1", apiURL)
		key = fmt.Sprintf("rotated-key-for-%v", f)
		s.putKey(key)
		s.wantCall("Bearer "+key, s.builder, f, apiURL)
		s.wantCall("", s.builder, f, "http://mirror.example.com/")

		s.wantRefusal(curlUnresolved, s.builder, f, "https://other.example.com/")
		s.wantRefusal("403 plain_http_not_allowed", s.builder, f, "http://api.example.com/")
		s.wantRefusal("403 host_not_allowed", s.builder, f, "https://api.example.com:8443/")

		// The name decides, not the address that the sandbox dialled.
		s.wantCall("Bearer "+key, s.builder, f, "--resolve", pinned("api.example.com", s.reader.own(f)), apiURL)
		s.wantRefusal("403 host_not_allowed", s.builder, f,
			"--resolve", pinned("other.example.com", s.outside.own(f)), "https://other.example.com/")
	}
}

func TestPrintedRulesCaptureToListenersOnTheInterfacesOwnAddresses(t *testing.T) {
	if !testenv.InNamespace(t) {
		return
	}
	s := newSite(t, veth, `transparent: ["10.88.1.1:3129", "[fd00:88:1::1]:3130"], dns: "10.88.1.1:53",
  dns_answer: [10.88.1.1, "fd00:88:1::1"]`)
	must(t, os.WriteFile(s.path("rules.nft"), []byte(s.capture("print", s.builder)), 0o600))
	s.useNameserver(s.builder.gateway(4))
	s.wantRefusal(curlUnconnected, s.builder, 4, apiURL)
	command(t, "nft", "-f", s.path("rules.nft"))
	for _, f := range families {
		s.wantCall("Bearer "+firstKey, s.builder, f, apiURL)
	}
}

func TestFamilyWithNoListenerIsDropped(t *testing.T) {
	if !testenv.InNamespace(t) {
		return
	}
	s := newSite(t, veth, `transparent: 0.0.0.0:3129, dns: 0.0.0.0:5353`)
	direct := func(f family) []string {
		return []string{"--insecure", "--resolve", pinned("api.example.com", s.outside.own(f)), apiURL}
	}
	s.wantCall("", s.builder, 6, direct(6)...)
	s.capture("apply", s.builder)
	s.wantRefusal(curlTimedOut, s.builder, 6, append(direct(6), "--connect-timeout", "0.5")...)
	s.wantCall("Bearer "+firstKey, s.builder, 4, direct(4)...)
}

func TestDNSSteeringNeedsNoNftables(t *testing.T) {
	if !testenv.InNamespace(t) {
		return
	}
	s := newSite(t, veth, `transparent: ["[::]:443", "[::]:80"], dns: "[::]:53"`)
	for _, f := range families {
		s.useNameserver(s.builder.gateway(f))
		s.wantCall("Bearer "+firstKey, s.builder, f, apiURL)
		s.wantCall("", s.builder, f, "http://mirror.example.com/")
		s.wantRefusal("403 plain_http_not_allowed", s.builder, f, "http://api.example.com/")
		s.wantRefusal(curlUnresolved, s.builder, f, "https://other.example.com/")
	}
}

func TestRuleDecidesAlikeByConnectAndTransparently(t *testing.T) {
	if !testenv.InNamespace(t) {
		return
	}
	s := newSite(t, bridge, dualStack)
	decide := func(f family, proxy string) {
		const refused = "403 request_not_allowed"
		s.wantCall("", s.reader, f, "--proxy", proxy, docsURL)
		s.wantRefusal(refused, s.reader, f, "--proxy", proxy, "-X", "DELETE", docsURL)
		s.wantRefusal(refused, s.reader, f, "--proxy", proxy, "https://docs.example.com/v2/page")
	}
	for _, f := range families {
		decide(f, netip.AddrPortFrom(s.reader.gateway(f), 3128).String())
	}
	s.capture("apply", s.reader)
	for _, f := range families {
		s.useNameserver(s.reader.gateway(f))
		decide(f, "")
	}
}

func TestSandboxesAreToldApartBySource(t *testing.T) {
	if !testenv.InNamespace(t) {
		return
	}
	s := newSite(t, veth, dualStack)
	s.capture("apply", s.builder, s.reader, s.stranger)
	for _, f := range families {
		s.useNameserver(s.outside.own(f))
		api := []string{"--resolve", pinned("api.example.com", s.outside.own(f)), apiURL}
		s.wantCall("Bearer "+firstKey, s.builder, f, api...)
		s.wantRefusal("403 host_not_allowed", s.reader, f, api...)
		s.wantRefusal("403 sandbox_unknown", s.stranger, f, api...)

		s.wantCall("", s.reader, f, docsURL)
		s.wantRefusal(curlUnresolved, s.reader, f, apiURL)
		s.wantRefusal(curlUnresolved, s.stranger, f, docsURL)
	}
	bothLogged := func() bool {
		log := s.log()
		return strings.Contains(log, `"sandbox":"builder"`) && strings.Contains(log, `"sandbox":"reader"`)
	}
	if !s.postern.Await(bothLogged) {
		t.Error("the log does not name both sandboxes")
	}
}

func TestDNSAnswersOnlyAddressesOfListedNames(t *testing.T) {
	if !testenv.InNamespace(t) {
		return
	}
	s := newSite(t, veth, dualStack)
	s.capture("apply", s.builder)
	for f, addressType := range map[family]string{4: "A", 6: "AAAA"} {
		for _, transport := range []string{"+notcp", "+tcp"} {
			want := func(name, recordType string, parts ...string) {
				t.Helper()
				output, err := s.builder.run("dig", "-r", "@"+s.outside.own(f).String(), transport, "+time=20", "-t", recordType, "-q", name)
				for _, part := range parts {
					if err != nil || !strings.Contains(output, part) {
						t.Errorf("no %q: %v\n%s", part, err, output)
					}
				}
			}
			for _, recordType := range []string{"A", "AAAA", "HTTPS", "SRV", "TXT"} {
				if recordType == addressType {
					want("api.example.com", recordType, "ANSWER: 1,", "\t"+s.builder.gateway(f).String()+"\n")
				} else {
					want("api.example.com", recordType, "status: NOERROR", "ANSWER: 0,")
				}
			}
			want("other.example.com", addressType, "status: NXDOMAIN")
			want("data.api.example.com", "TXT", "status: NXDOMAIN")
		}
	}
}
