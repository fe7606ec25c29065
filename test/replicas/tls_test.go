package replicas

import (
	"encoding/pem"
	"fmt"
	"net"
	"strings"
	"testing"

	"github.com/caddyserver/certmagic"

	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/internal/testenv"
	"github.com/postern-proxy/postern/test/rig"
)

const password = "planted-redis-password"

// secure has the site's Redis ask for a password, and returns the port on which it speaks TLS as 127.0.0.1.
func (s *site) secure() (port string) {
	if known, _ := s.redis.Do("CONFIG", "GET", "tls-port").StringSlice(); len(known) == 0 {
		s.t.Skip("redis-server was built without TLS")
	}
	leaf := s.lab.CA.Leaf("127.0.0.1")
	key, err := certmagic.PEMEncodePrivateKey(leaf.PrivateKey)
	rig.Check(s.t, err)
	_, port, _ = net.SplitHostPort(testenv.ReserveAddress(s.t))
	s.redis.Do("CONFIG", "SET", "tls-auth-clients", "no", "tls-key-file", s.lab.Write("redis.key", string(key)),
		"tls-cert-file", s.lab.Write("redis.crt", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: leaf.Leaf.Raw}))))
	s.redis.Do("CONFIG", "SET", "tls-port", port)
	s.redis.Do("CONFIG", "SET", "requirepass", password)
	return port
}

func TestRedisOverTLSNeedsItsCAAndItsPassword(t *testing.T) {
	s := newSite(t)
	port, api := s.secure(), s.lab.Origin("api.example.com", nil)
	start := func(caFile, secret string) replica {
		lab := rig.New(t)
		lab.CA, lab.DNS = s.lab.CA, s.lab.DNS
		return replica{lab.Start(fmt.Sprintf("store: {redis: 'rediss://127.0.0.1:%s/1', ca_file: %q, password: {file: %q}}\nroutes:\n%s",
			port, caFile, lab.Write("password", secret+"\n"), api.Route("limits: {rate: 2/h}"))), lab}
	}
	for cause, r := range map[string]replica{
		"the certificate of redis is not trusted": start(testenv.NewCA(t).File, password),
		"redis refused the user or the password":  start(s.lab.CA.File, "wrong"),
	} {
		r.get(api.URL).WantRefusal(refusal.StoreUnavailable)
		rig.Equal(t, "the cause", r.Lines(1)[0].Cause, cause)
		rig.Equal(t, "the password is shown", strings.Contains(r.Output(), password), false)
	}

	a, b := start(s.lab.CA.File, password), start(s.lab.CA.File, password)
	a.get(api.URL).Want(200, "ok")
	b.get(api.URL).Want(200, "ok")
	a.get(api.URL).WantRefusal(refusal.RateLimited)
	a.lab.Command("sandbox", "add", "job", "--source", "10.0.0.7")
	rig.Eventually(t, "the other replica to hear of a sandbox", func() bool { return b.Metric("postern_sandboxes") == 1 })
}
