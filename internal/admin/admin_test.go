package admin

import (
	"encoding/json"
	"errors"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"net/url"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/postern-proxy/postern/internal/approval"
	"github.com/postern-proxy/postern/internal/audit"
	"github.com/postern-proxy/postern/internal/store"
	"github.com/postern-proxy/postern/internal/telemetry"
	"github.com/postern-proxy/postern/rules"
)

const config = `
routes: [{host: a.test, confirm: POST}]
sandboxes:
- {name: ci, from: 10.0.0.0/24, approvers: [ops@example.com]}
- {name: private, from: 10.0.1.0/24}
`

var (
	ops      = approval.Person{Name: "ops@example.com"}
	stranger = approval.Person{Name: "other@example.com"}
	owner    = approval.Person{Name: "owner", Owner: true}
)

type fixture struct {
	*testing.T
	server *Server
	policy *rules.Policy
}

func onPage(t *testing.T, test func(fixture)) {
	synctest.Test(t, func(t *testing.T) {
		policy, err := rules.Parse([]byte(config), "/")
		if err != nil {
			t.Fatal(err)
		}
		desk := &approval.Desk{Store: new(store.Memory), Audit: audit.Open(t.TempDir())}
		defer desk.Audit.Close()
		origin := &url.URL{Scheme: "http", Host: "127.0.0.1:9000"}
		test(fixture{t, New(Options{Desk: desk, Origin: origin, Recent: NewRecent(func() *rules.Policy { return policy }), SignIn: provider{}}), policy})
	})
}

// provider vouches for ops if the callback has a code.
type provider struct{}

func (provider) Begin(http.ResponseWriter, *http.Request) error { return errors.New("down") }

func (provider) Finish(_ http.ResponseWriter, r *http.Request) (approval.Person, error) {
	if r.FormValue("code") == "" {
		return ops, errors.New("no code")
	}
	return ops, nil
}

// want sends "METHOD /path". Headers are names and values in turn.
func (f fixture) want(status int, request, token string, headers ...string) *httptest.ResponseRecorder {
	f.Helper()
	method, path, _ := strings.Cut(request, " ")
	r := httptest.NewRequest(method, "http://127.0.0.1:9000"+path, nil)
	r.Header.Set("Authorization", "Bearer "+token)
	for ; len(headers) > 0; headers = headers[2:] {
		r.Header.Set(headers[0], headers[1])
	}
	if host := r.Header.Get("Host"); host != "" {
		r.Host = host
	}
	w := httptest.NewRecorder()
	f.server.ServeHTTP(w, r)
	if w.Code != status {
		f.Fatalf("%s %q: got %d %s, want %d", request, r.Header, w.Code, w.Body, status)
	}
	return w
}

func tokenOf(link string) string {
	_, token, _ := strings.Cut(link, "#link=")
	return token
}

func (f fixture) useLink(link string) string {
	f.Helper()
	var answer struct{ Session string }
	w := f.want(200, "POST /api/session", tokenOf(link))
	if err := json.Unmarshal(w.Body.Bytes(), &answer); err != nil || w.Header().Get("Set-Cookie") != "" {
		f.Fatalf("got %v, with the header %q", err, w.Header())
	}
	return answer.Session
}

func (f fixture) signIn(p approval.Person) string { return f.useLink(f.server.Link(p)) }

// file returns the digest of a call that waits for ops.
func (f fixture) file() string {
	grant, err := f.policy.DecideURL(netip.MustParseAddr("10.0.0.1"), "POST", "https://a.test")
	if err != nil {
		f.Fatal(err)
	}
	desk := f.server.opts.Desk
	_, _ = desk.Ask(f.Context(), approval.Request{Policy: f.policy, Grant: grant, Class: rules.Unknown, Action: "POST", Arguments: []byte(`{}`)})
	waiting, _ := desk.Pending(f.Context(), ops)
	return string(waiting[0].Digest)
}

func TestLinkWorksOnceAndSoon(t *testing.T) {
	onPage(t, func(f fixture) {
		link, late := f.server.Link(ops), f.server.Link(ops)
		f.want(200, "GET /", tokenOf(link))
		f.want(405, "GET /api/session", tokenOf(link))
		f.want(401, "GET /api/pending", tokenOf(link))
		time.Sleep(linkLifetime - time.Second)
		session := f.useLink(link)
		f.want(401, "POST /api/session", tokenOf(link))
		f.want(401, "POST /api/session", session)
		time.Sleep(time.Second)
		f.want(401, "POST /api/session", tokenOf(late))
	})
}

func TestSessionsEnd(t *testing.T) {
	onPage(t, func(f fixture) {
		kept, closed, pushedOut := f.signIn(ops), f.signIn(ops), f.signIn(stranger)
		for range maxTokensEach {
			f.signIn(stranger)
		}
		f.want(200, "DELETE /api/session", closed)
		for _, session := range []string{"", closed, pushedOut} {
			f.want(401, "GET /api/pending", session)
		}
		f.want(200, "GET /api/pending", kept)
		time.Sleep(sessionLifetime)
		f.want(401, "GET /api/pending", kept)
	})
}

func TestOnlyTheProvidersWordSignsIn(t *testing.T) {
	onPage(t, func(f fixture) {
		f.want(502, "GET /signin", "")
		f.want(403, "GET /signin/callback", "")
		f.want(200, "GET /api/pending", f.useLink(f.want(303, "GET /signin/callback?code=1", "").Header().Get("Location")))
	})
}

func TestOtherSitesCannotDecideOrFrame(t *testing.T) {
	onPage(t, func(f fixture) {
		session, approve := f.signIn(ops), "POST /api/pending/"+f.file()+"/approve"
		for _, host := range []string{"rebound.test:9000", "localhost:9000", "127.0.0.1", "127.0.0.1:9001"} {
			f.want(421, approve, session, "Host", host)
		}
		f.want(403, approve, session, "Origin", "http://127.0.0.1:9001")
		f.want(403, approve, session, "Sec-Fetch-Site", "same-site")
		f.want(405, strings.Replace(approve, "POST", "GET", 1), session)
		f.want(200, approve, session, "Sec-Fetch-Site", "same-origin")
		policy := f.want(200, "GET /", "").Header().Get("Content-Security-Policy")
		if !strings.Contains(policy, "frame-ancestors 'none'") || strings.Contains(policy, "unsafe") {
			f.Errorf("the policy is %q", policy)
		}
	})
}

func TestDecisionNeedsAnApproverAndTheWholeDigest(t *testing.T) {
	onPage(t, func(f fixture) {
		digest := f.file()
		f.want(403, "POST /api/pending/"+digest+"/approve", f.signIn(stranger))
		f.want(400, "POST /api/pending/"+digest[:16]+"/approve", f.signIn(ops))
		if bytes := f.want(200, "GET /api/pending/"+digest+"/canonical", f.signIn(ops)).Body.Bytes(); string(approval.DigestOf(bytes)) != digest {
			f.Errorf("the download %s has another digest", bytes)
		}
		f.want(200, "POST /api/pending/"+digest+"/approve", f.signIn(ops))
		f.want(404, "POST /api/pending/"+digest+"/approve", f.signIn(ops))
	})
}

func TestPeopleSeeOnlyTheirOwnSandboxes(t *testing.T) {
	onPage(t, func(f fixture) {
		lists := func(path string, want map[approval.Person]int) {
			for p, count := range want {
				if body := f.want(200, "GET /api/"+path, f.signIn(p)).Body.String(); strings.Count(body, `"sandbox"`) != count {
					f.Errorf("%s sees in %s: %s", p.Name, path, body)
				}
			}
		}
		digest := f.file()
		lists("pending", map[approval.Person]int{owner: 1, ops: 1, stranger: 0})
		f.want(404, "GET /api/pending/"+digest, f.signIn(stranger))
		f.want(404, "GET /api/pending/"+digest+"/canonical", f.signIn(stranger))
		f.want(200, "POST /api/pending/"+digest+"/deny", f.signIn(ops))
		lists("history", map[approval.Person]int{owner: 1, ops: 1, stranger: 0})
		f.want(404, "GET /api/history/"+digest, f.signIn(stranger))
		f.want(200, "GET /api/history/"+digest, f.signIn(ops))
		for _, sandbox := range []string{"ci", "private", "unlisted", ""} {
			f.server.opts.Recent.Observe(&telemetry.Record{Event: telemetry.Call, Sandbox: sandbox})
		}
		lists("recent", map[approval.Person]int{owner: 4, ops: 1, stranger: 0})
	})
}
