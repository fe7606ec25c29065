package replicas

import (
	"net"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/internal/testenv"
	"github.com/postern-proxy/postern/test/rig"
)

func TestAPassFromOneReplicaOpensItsURLOnTheOther(t *testing.T) {
	s := newSite(t)
	api, cdn := s.lab.Origin("api.example.com", redirector), s.lab.Origin("cdn.example.com", nil)
	a, b := s.start(api.Route("redirect_to: ['" + cdn.Host + "']"))
	b.get(cdn.URL + "/blob").WantRefusal(refusal.HostNotAllowed)
	a.get(api.URL+"/?to="+cdn.URL+"/blob").Want(302, "")
	b.get(cdn.URL+"/blob").Want(200, "ok")
	b.get(cdn.URL + "/other").WantRefusal(refusal.HostNotAllowed)
	b.ClientFrom(rig.HTTP1, "127.0.0.2").Get(cdn.URL + "/blob").WantRefusal(refusal.HostNotAllowed)
}

func TestOnlyWhatDependsOnRedisAsksItOrFailsWithIt(t *testing.T) {
	s := newSite(t)
	api, cdn, rated := s.lab.Origin("api.example.com", redirector), s.lab.Origin("cdn.example.com", nil), s.lab.Origin("rated.example.com", nil)
	a, b := s.start(api.Route(s.lab.Key(), confirmed, "redirect_to: ['"+cdn.Host+"']", "limits: {concurrency: 9}") + rated.Route("limits: {rate: 100/s}"))
	ordinary := func() {
		for _, r := range []replica{a, b} {
			r.get(api.URL).Want(200, "")
			r.get(api.URL+"/?to=/next").Want(302, "")
			r.get("https://unlisted.example.com").WantRefusal(refusal.HostNotAllowed)
		}
	}
	before := s.scripts()
	ordinary()
	rig.Equal(t, "operations for ordinary calls", s.scripts()-before, 0)
	a.get(rated.URL).Want(200, "ok")
	rig.Equal(t, "operations for a call with a rate", s.scripts()-before, 1)

	s.redis.Freeze()
	ordinary()
	a.get(rated.URL).WantRefusal(refusal.StoreUnavailable)
	s.redis.Stop()
	b.Restart()
	ordinary()
	a.post(api.URL).WantRefusal(refusal.StoreUnavailable)
	a.get(api.URL + "/?to=" + cdn.URL).WantRefusal(refusal.StoreUnavailable)
	b.get(cdn.URL).WantRefusal(refusal.StoreUnavailable)
	b.get(rated.URL).WantRefusal(refusal.StoreUnavailable)
	rig.Equal(t, "calls to the rated origin", len(rated.Requests()), 1)

	s.redis.Start()
	for _, r := range []replica{a, b} {
		rig.Eventually(t, "recovery", func() bool { return r.get(rated.URL).Header.Get(refusal.Header) == "" })
		rig.Equal(t, "the client library wrote to standard error", strings.Contains(r.Output(), "redis: "), false)
	}
}

func TestNoRouteReachesRedis(t *testing.T) {
	s := newSite(t)
	_, port, _ := net.SplitHostPort(s.redis.Address)
	s.lab.DNS.Set("store.example.com", "127.0.0.1")
	api := s.lab.Origin("api.example.com", nil)
	client := s.lab.Start("routes:\n" + api.Route() + "  - {host: 'store.example.com:" + port + "', addresses: [127.0.0.1/32]}\n" + s.storeKey()).Client(rig.HTTP1)
	client.Get("https://store.example.com:" + port).WantRefusal(refusal.AddressNotPublic)
	client.Get(api.URL).Want(200, "ok")
}

func TestDoctorSaysWhetherRedisCanBeUsed(t *testing.T) {
	s := newSite(t)
	s.lab.Configure("routes: []\n" + s.storeKey())
	finding := func() string {
		doctor := exec.CommandContext(t.Context(), testenv.Postern(t), "doctor")
		doctor.Dir, doctor.Env = s.lab.Dir, []string{"HOME=" + s.lab.Dir}
		report, _ := doctor.Output() // other checks depend on the machine
		return regexp.MustCompile(`(?m)^\w+ +store: .*`).FindString(string(report))
	}
	if got := finding(); !strings.HasPrefix(got, "ok") {
		t.Errorf("a sound Redis: %q", got)
	}
	s.redis.Do("CONFIG", "SET", "maxmemory", "100mb", "maxmemory-policy", "allkeys-lru")
	if got := finding(); !strings.HasPrefix(got, "fail") || !strings.Contains(got, "noeviction") {
		t.Errorf("a Redis that may evict: %q", got)
	}
}
