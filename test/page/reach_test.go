//go:build linux

package page

import (
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"testing"

	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/test/rig"
)

func TestNoSandboxReachesListenAdmin(t *testing.T) {
	if s := newSite(t); s != nil {
		s.checkOutOfReach(`admin: "127.0.0.1:40000"`)
	}
}

func TestNoSandboxReachesThePageStartedOnDemand(t *testing.T) {
	if s := newSite(t); s != nil {
		s.checkOutOfReach("")
	}
}

// checkOutOfReach opens all of loopback to a sandbox, on every port that the page can get.
func (s *site) checkOutOfReach(listen string) {
	t := s.t
	const first, last = 40000, 40099                                                                        // the first is listen.admin's, so the kernel must not give it away
	rig.Check(t, os.WriteFile("/proc/sys/net/ipv4/ip_local_port_range", fmt.Append(nil, first+1, last), 0)) // the namespace's own
	other := s.PlainOrigin("local.example.com", nil)
	routes, plain := "routes:\n", "plain_http:\n"
	for port := first; port <= last; port++ {
		for i, host := range []string{"127.0.0.1", other.Name} {
			routes += fmt.Sprintf("- {name: r%d-%d, host: \"%s:%d\", addresses: [127.0.0.0/8]}\n", port, i, host, port)
			plain += fmt.Sprintf("- %s:%d\n", host, port)
		}
	}
	proxy := &url.URL{Scheme: "http", Host: s.serve(listen, routes+plain)}
	get := func(through *url.URL, address string) rig.Reply {
		client := http.Client{Transport: &http.Transport{Proxy: http.ProxyURL(through)}}
		response, err := client.Get("http://" + address) // Finish does
		rig.Check(t, err)
		return rig.Finish(t, response)
	}
	get(proxy, other.Host).Want(http.StatusOK, "ok")
	page, err := url.Parse(s.link())
	rig.Check(t, err)
	rig.Equal(t, "the owner's status", get(nil, page.Host).StatusCode, http.StatusOK)
	get(proxy, page.Host).WantRefusal(refusal.AddressNotPublic)
	get(proxy, net.JoinHostPort(other.Name, page.Port())).WantRefusal(refusal.AddressNotPublic)
}
