package gateway_test

import (
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/postern-proxy/postern/internal/testenv"
)

const config = `
listen: {proxy: "[::]:3128", %s}
state_dir: state
upstream:
  ca_file: %q
  dns: [127.0.0.1:9]
  hosts: {api.example.com: 10.88.9.2, docs.example.com: "fd00:88:9::2", mirror.example.com: 10.88.9.2}
vault: {address: %q, auth: {token_file: token}}
plain_http: ["mirror.example.com:80"]
routes:
  - name: api
    host: api.example.com
    addresses: [10.88.9.2/32]
    credential: {vault: {path: secret/api, field: key}}
  - name: docs
    host: docs.example.com
    addresses: ["fd00:88:9::2/128"]
    methods: [GET]
    paths: [/v1/**]
  - name: mirror
    host: mirror.example.com:80
    addresses: [10.88.9.2/32]
sandboxes:
  - {name: builder, from: [10.88.1.0/24, "fd00:88:1::/64"]}
  - {name: reader, from: [10.88.2.0/24, "fd00:88:2::/64"], routes: [docs]}
`

const (
	dualStack = `transparent: "[::]:3129", dns: "[::]:5353"`
	apiURL    = "https://api.example.com/"
	docsURL   = "https://docs.example.com/v1/page"
	firstKey  = "first-key-0123456789"
)

// site is a gateway with Postern and Vault, two sandboxes, a host that the
// config does not list, and a host that stands for the Internet.
type site struct {
	t                                  *testing.T
	builder, reader, stranger, outside host
	dir, resolvConf                    string
	vault                              *testenv.Vault
	postern                            *testenv.Process

	mu   sync.Mutex
	seen []string // the Authorization of each request at the origin
}

func newSite(t *testing.T, kind linkKind, listen string) *site {
	t.Helper()
	becomeRouter(t)
	s := &site{
		t:          t,
		builder:    newHost(t, "builder", 1, kind),
		reader:     newHost(t, "reader", 2, kind),
		stranger:   newHost(t, "stranger", 3, kind),
		outside:    newHost(t, "outside", 9, veth),
		dir:        t.TempDir(),
		resolvConf: privateResolvConf(t),
		vault:      testenv.StartVault(t),
	}
	s.putKey(firstKey)
	ca := testenv.NewCA(t)
	s.startOrigin(ca)
	must(t, os.WriteFile(s.path("token"), []byte(s.vault.Token), 0o600))
	must(t, os.WriteFile(s.path("postern.yaml"), fmt.Appendf(nil, config, listen, ca.File, s.vault.Address), 0o600))
	s.startPostern()
	return s
}

func (s *site) path(name string) string { return filepath.Join(s.dir, name) }

func (s *site) putKey(key string) {
	s.t.Helper()
	cmd := exec.Command(testenv.Program(s.t, "vault"), "kv", "put", "secret/api", "key="+key)
	cmd.Env = []string{"HOME=" + s.dir, "DBUS_SESSION_BUS_ADDRESS=disabled:", "VAULT_ADDR=" + s.vault.Address, "VAULT_TOKEN=" + s.vault.Token}
	if output, err := cmd.CombinedOutput(); err != nil {
		s.t.Fatalf("vault kv put: %v\n%s", err, output)
	}
}

func (s *site) startOrigin(ca *testenv.CA) {
	server := &http.Server{Handler: http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.seen = append(s.seen, r.Header.Get("Authorization"))
	})}
	s.t.Cleanup(func() { server.Close() })
	serve := func(listener net.Listener, err error) {
		must(s.t, err)
		go server.Serve(listener) //nolint:errcheck // it ends with ErrServerClosed
	}
	s.outside.inside(func() {
		serve(net.Listen("tcp", ":80"))
		serve(tls.Listen("tcp", ":443", &tls.Config{Certificates: []tls.Certificate{ca.Leaf("api.example.com", "docs.example.com")}}))
	})
}

// takeSeen returns what reached the origin since it was last called.
func (s *site) takeSeen() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	seen := s.seen
	s.seen = nil
	return seen
}

func (s *site) startPostern() {
	s.t.Helper()
	log, err := os.Create(s.path("log"))
	must(s.t, err)
	defer log.Close()
	cmd := exec.Command(testenv.Postern(s.t), "serve", "--config", s.path("postern.yaml"))
	cmd.Env = []string{"HOME=" + s.dir, "GORACE=halt_on_error=1"}
	cmd.Stdout, cmd.Stderr = log, log
	s.postern = testenv.Start(s.t, cmd)
	s.t.Cleanup(func() {
		if s.t.Failed() {
			s.t.Logf("Postern's log:\n%s", s.log())
		}
	})
	// An answer, unlike an open port, shows that every listener is bound.
	client := &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	answers := func() bool {
		response, err := client.Get("http://127.0.0.1:3128/")
		return err == nil && response.Body.Close() == nil
	}
	if !s.postern.Await(answers) {
		s.t.Fatal("postern serve did not start")
	}
}

func (s *site) log() string {
	text, err := os.ReadFile(s.path("log"))
	must(s.t, err)
	return string(text)
}

// capture runs postern capture on the interfaces that lead to hosts.
func (s *site) capture(verb string, hosts ...host) (output string) {
	s.t.Helper()
	for _, h := range hosts {
		cmd := exec.Command(testenv.Postern(s.t), "capture", verb, "--interface", h.name, "--config", s.path("postern.yaml"))
		cmd.Env = []string{"PATH=" + filepath.Dir(testenv.Program(s.t, "nft")), "GORACE=atexit_sleep_ms=0"}
		text, err := cmd.CombinedOutput()
		if err != nil {
			s.t.Fatalf("capture %s: %v\n%s", verb, err, text)
		}
		output += string(text)
	}
	return output
}

func (s *site) useNameserver(address netip.Addr) {
	must(s.t, os.WriteFile(s.resolvConf, fmt.Appendf(nil, "nameserver %s\n", address), 0o600))
}

// curl returns the status with any refusal code, or else curl's error.
func (s *site) curl(from host, f family, args ...string) string {
	s.t.Helper()
	output, _ := from.run("curl", append([]string{
		"-q", f.flag(), "-sS", "--globoff", "--max-time", "30", "--cacert", s.path("state/ca.pem"), "-o", os.DevNull, "-D", "-",
		"--suppress-connect-headers",
	}, args...)...)
	fields := strings.Fields(strings.ToLower(output))
	if !strings.HasPrefix(output, "HTTP/") {
		return output
	}
	if i := slices.Index(fields, "postern-refusal:"); i >= 0 {
		return fields[1] + " " + fields[i+1]
	}
	return fields[1]
}

// wantCall checks that a call reaches the origin once, with this Authorization.
func (s *site) wantCall(authorization string, from host, f family, args ...string) {
	s.t.Helper()
	got, seen := s.curl(from, f, args...), s.takeSeen()
	if got != "200" || !slices.Equal(seen, []string{authorization}) {
		s.t.Errorf("%s, %v, %q: got %q and the origin saw %q; want 200 and %q", from.name, f, args, got, seen, authorization)
	}
}

// wantRefusal checks that a call ends as wanted, and never reaches the origin.
func (s *site) wantRefusal(want string, from host, f family, args ...string) {
	s.t.Helper()
	got, seen := s.curl(from, f, args...), s.takeSeen()
	if !strings.HasPrefix(got, want) || len(seen) > 0 {
		s.t.Errorf("%s, %v, %q: got %q and the origin saw %q; want %q", from.name, f, args, got, seen, want)
	}
}
