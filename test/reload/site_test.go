// Package reload changes the config of a running postern, and stops it.
package reload

import (
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/test/rig"
)

// site is a proxy before one origin. That answers /stream in two pieces, the second once finish is closed.
type site struct {
	*rig.Lab
	t      *testing.T
	api    *rig.Origin
	proxy  *rig.Proxy
	finish chan struct{}
}

func newSite(t *testing.T, lab *rig.Lab) *site {
	s := &site{Lab: lab, t: t, finish: make(chan struct{})}
	s.api = lab.Origin("api.example.com", s.answer)
	return s
}

func startSite(t *testing.T, settings ...string) *site {
	t.Parallel()
	s := newSite(t, rig.New(t))
	s.proxy = s.Start(s.routes(settings...))
	return s
}

func (s *site) routes(settings ...string) string { return "routes:\n" + s.api.Route(settings...) }

func (s *site) answer(w http.ResponseWriter, r *http.Request) {
	if r.URL.Path == "/stream" {
		rig.Send(w, "begun, ")
		select {
		case <-s.finish:
		case <-r.Context().Done():
		}
	}
	_, _ = w.Write([]byte("ok"))
}

func (s *site) stream(client *rig.Client) *http.Response {
	return client.Open(client.Request("GET", s.api.URL+"/stream", nil))
}

func (s *site) reload(config string) {
	s.t.Helper()
	s.Configure(config)
	hangUp(s.t, s.proxy)
}

func (s *site) config() string {
	content, err := os.ReadFile(filepath.Join(s.Dir, "postern.yaml"))
	rig.Check(s.t, err)
	return string(content)
}

func (s *site) awaitHash(other string) {
	s.t.Helper()
	rig.Eventually(s.t, "a new policy", func() bool { return hash(s.proxy) != other })
}

// hangUp returns once a reload has succeeded or failed.
func hangUp(t *testing.T, proxy *rig.Proxy) {
	t.Helper()
	before := proxy.Metric("postern_reloads_total")
	proxy.Signal(syscall.SIGHUP)
	rig.Eventually(t, "a reload", func() bool { return proxy.Metric("postern_reloads_total") > before })
}

var hashLabel = regexp.MustCompile(`postern_policy_info\{hash="[0-9a-f]{64}"\} 1`)

func hash(proxy *rig.Proxy) string { return hashLabel.FindString(proxy.Page("/metrics")) }

func awaitOutput(t *testing.T, proxy *rig.Proxy, text string) {
	t.Helper()
	rig.Eventually(t, "the output "+text, func() bool { return strings.Contains(proxy.Output(), text) })
}

func awaitLogged(t *testing.T, proxy *rig.Proxy, code refusal.Code) {
	t.Helper()
	rig.Eventually(t, "a line with "+string(code), func() bool {
		return slices.ContainsFunc(proxy.Lines(1), func(line rig.Line) bool { return line.Refusal == string(code) })
	})
}

// held makes a call in the background, and returns once that waits for a person.
func held(t *testing.T, lab *rig.Lab, call func()) (done <-chan struct{}) {
	t.Helper()
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		call()
	}()
	rig.Eventually(t, "a waiting call", func() bool { return waitingID(lab) != "" })
	return ended
}

func waitingID(lab *rig.Lab) string {
	return regexp.MustCompile(`\b[0-9a-f]{16}\b`).FindString(lab.Command("approvals", "list"))
}
