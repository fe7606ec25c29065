package signin

import (
	"encoding/json"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/postern-proxy/postern/internal/audit"
	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/test/rig"
)

// visitor is one person's browser.
type visitor struct {
	*site
	client *http.Client
	token  string
}

func (s *site) visitor() *visitor { return &visitor{site: s, client: s.browser()} }

func (v *visitor) call(method, target string, status int) rig.Reply {
	v.t.Helper()
	request, err := http.NewRequestWithContext(v.t.Context(), method, target, nil)
	rig.Check(v.t, err)
	request.Header.Set("Authorization", "Bearer "+v.token)
	response, err := v.client.Do(request)
	rig.Check(v.t, err)
	reply := rig.Finish(v.t, response)
	if reply.StatusCode != status {
		v.t.Fatalf("%s %s: got %s %q, want %d", method, target, reply.Status, reply.Text, status)
	}
	return reply
}

func (v *visitor) redirect(target string) *url.URL {
	v.t.Helper()
	location, err := url.Parse(v.call(http.MethodGet, target, http.StatusSeeOther).Header.Get("Location"))
	rig.Check(v.t, err)
	return location
}

// begin returns the callback that the provider sends the browser to.
func (v *visitor) begin(p *provider, name string) string {
	return p.authorize(name, v.redirect(v.url+"/signin"))
}

// finish follows the callback, and opens a session as the page's script does.
func (v *visitor) finish(callback string) *visitor {
	v.token = strings.TrimPrefix(v.redirect(callback).Fragment, "link=")
	var opened struct{ Session string }
	rig.Check(v.t, json.Unmarshal([]byte(v.call(http.MethodPost, v.url+"/api/session", http.StatusOK).Text), &opened))
	v.token = opened.Session
	return v
}

func (v *visitor) sees(text string) bool {
	return strings.Contains(v.call(http.MethodGet, v.url+"/api/pending", http.StatusOK).Text, text)
}

func TestOfThoseWhoSignInOnlyAnApproverApproves(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	vault := startProvider(s, "confidential")
	s.start(s.certFiles()+", "+vault.settings, "")
	s.post("pay").WantRefusal(refusal.ApprovalRequired)
	digest := string(s.pending()[0].Digest)
	approve := s.url + "/api/pending/" + digest + "/approve"

	guest := s.visitor()
	guest.finish(guest.begin(vault, "guest"))
	rig.Equal(t, "the guest is signed in", guest.sees("guest@example.com"), true)
	rig.Equal(t, "the guest sees the call", guest.sees(digest), false)
	guest.call(http.MethodPost, approve, http.StatusForbidden)
	s.post("pay").WantRefusal(refusal.ApprovalRequired)
	rig.Equal(t, "requests at the origin", s.posts(), 0)

	ops := s.visitor()
	ops.finish(ops.begin(vault, "ops"))
	rig.Equal(t, "the approver sees the call", ops.sees(digest), true)
	ops.call(http.MethodPost, approve, http.StatusOK)
	s.post("pay").Want(http.StatusOK, "done")
	rig.Equal(t, "requests at the origin", s.posts(), 1)

	record, err := os.ReadFile(filepath.Join(s.Dir, "state", audit.FileName))
	rig.Check(t, err)
	rig.Equal(t, "the record names the approver", strings.Contains(string(record), `"ops@example.com"`), true)
}

func (s *site) posts() (n int) {
	for _, request := range s.api.Requests() {
		if request.Method == http.MethodPost {
			n++
		}
	}
	return n
}

func TestAPublicClientsCodeWorksOnceInItsOwnBrowser(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	vault := startProvider(s, "public")
	rig.Check(t, vault.Client.Sys().Seal())
	s.start(s.certFiles()+", "+vault.settings, "")
	ops := s.visitor()
	s.proxy.Client(rig.HTTP1).Get(s.api.URL).Want(http.StatusOK, "done")
	ops.call(http.MethodGet, s.url+"/signin", http.StatusBadGateway)
	vault.Unseal()
	rig.Eventually(t, "the provider", func() bool {
		_, err := vault.Client.Logical().Read("identity/oidc/provider/team")
		return err == nil
	})

	callback := ops.begin(vault, "ops")
	s.visitor().call(http.MethodGet, callback, http.StatusForbidden)
	rig.Equal(t, "signed in", ops.finish(callback).sees("ops@example.com"), true)
	ops.call(http.MethodGet, callback, http.StatusForbidden)
}
