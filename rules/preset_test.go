package rules_test

import (
	"errors"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/postern-proxy/postern/rules"
)

// sent says how a call goes out: the start of its credential's header, "unkeyed", or the refusal's code.
func sent(policy *rules.Policy, call string) string {
	method, url, _ := strings.Cut(call, " ")
	grant, err := policy.DecideURL(local, method, "https://"+url)
	if err != nil {
		return outcome(grant, err)
	}
	c := grant.Credential()
	if c == nil {
		return "unkeyed"
	}
	if c.BasicUser != "" {
		return "basic " + c.BasicUser
	}
	return strings.TrimSpace(c.Header + " " + c.Prefix)
}

func TestAPresetReadsUntilItIsGivenWriteAccess(t *testing.T) {
	const no, bearer = "request_not_allowed", "Authorization Bearer"
	for _, tc := range []struct{ preset, call, read, write string }{
		{"anthropic", "POST api.anthropic.com/v1/messages?beta=true", "X-Api-Key", "X-Api-Key"},
		{"anthropic", "POST api.anthropic.com/v1/files", no, "X-Api-Key"},
		{"anthropic", "GET api.anthropic.com/v1/organizations/api_keys", no, no},
		{"openai", "POST api.openai.com/v1/responses", bearer, bearer},
		{"openai", "WEBSOCKET api.openai.com/v1/realtime", no, bearer},
		{"openai", "POST api.openai.com/v1/realtime/client_secrets", no, no},
		{"gemini", "POST generativelanguage.googleapis.com/v1beta/models/m:streamGenerateContent", "X-Goog-Api-Key", "X-Goog-Api-Key"},
		{"gemini", "POST generativelanguage.googleapis.com/v1alpha/auth_tokens", no, no},
		{"github", "POST github.com/a/b.git/git-upload-pack", "basic x-access-token", "basic x-access-token"},
		{"github", "POST github.com/a/b/git-receive-pack", no, "basic x-access-token"},
		{"github", "GET github.com/a/b/releases/download/v1/x", "unkeyed", "unkeyed"},
		{"github", "GET api.github.com/repos/a/b/branches/x%2Fy", bearer, bearer},
		{"github", "POST api.github.com/graphql", no, bearer},
		{"github", "POST api.github.com/repos/a/b/actions/runners/registration-token", no, no},
		{"github", "GET codeload.github.com/a/b/zip/main", "host_not_allowed", "host_not_allowed"},
		{"github, repos: a/b", "GET github.com/a/b.git/info/refs", "basic x-access-token", "basic x-access-token"},
		{"github, repos: a/b", "GET github.com/a/bc.git/info/refs", no, no},
		{"github, repos: a/b", "POST api.github.com/graphql", no, no},
		{"github, repos: a/b", "GET api.github.com/repositories/1", no, no},
		{"github, paths: /repos/*/*/issues/**", "POST api.github.com/repos/a/b/issues", no, bearer},
		{"github, paths: /repos/*/*/issues/**", "GET api.github.com/repos/a/b/pulls", no, no},
		{"pypi", "HEAD files.pythonhosted.org/packages/x.whl", "unkeyed", "unkeyed"},
		{"cargo", "PUT crates.io/api/v1/crates/new", no, "Authorization"},
		{"cargo", "GET index.crates.io/config.json", "unkeyed", "unkeyed"},
		{"huggingface", "GET huggingface.co/a/b/resolve/main/x", bearer, bearer},
		{"huggingface", "GET huggingface.co/api/models/a/b/xet-write-token/main", no, bearer},
		{"huggingface", "GET cas.xethub.hf.co/x", "unkeyed", "unkeyed"},
		{"npm, host: r.test", "GET r.test/@scope%2fname", bearer, bearer},
		{"npm, host: r.test", "POST r.test/-/npm/v1/security/advisories/bulk", bearer, bearer},
		{"npm, host: r.test", "PUT r.test/@scope%2fname", no, bearer},
		{"npm, host: r.test", "PUT r.test/-/user/org.couchdb.user:x", no, "unkeyed"},
		{"npm, host: r.test", "PUT r.test/%2d/user/org.couchdb.user:x", no, no},
		{"npm, host: r.test", "POST r.test/-/npm/v1/tokens", no, no},
		{"npm, host: r.test", "GET r.test/-/npm/v1/tokens", "unkeyed", "unkeyed"},
		{"go, host: r.test", "GET r.test/example.com/!m/@v/v1.0.0.zip", bearer, bearer},
		{"apt, host: r.test", "PUT r.test/dists/x", no, no},
	} {
		for access, want := range map[string]string{"read": tc.read, "write": tc.write} {
			policy := parse(t, "routes: [{preset: "+tc.preset+", access: "+access+", credential: {file: k}}]")
			if got := sent(policy, tc.call); got != want {
				t.Errorf("%s with %s access, %s: got %s, want %s", tc.preset, access, tc.call, got, want)
			}
		}
	}
}

func TestDockerKeysTheTokenServiceAndLetsItsTokenPass(t *testing.T) {
	policy := parse(t, "routes: [{preset: docker, credential: {file: k, basic_user: me}}]")
	if auth, pull := sent(policy, "GET auth.docker.io/token"), sent(policy, "GET registry-1.docker.io/v2/x"); auth != "basic me" || pull != "unkeyed" {
		t.Errorf("token: %s, pull: %s", auth, pull)
	}
}

func TestARoutesOwnLimitsLieOverItsPresets(t *testing.T) {
	policy := parse(t, "routes: [{preset: Anthropic, limits: {timeout: 5m}, credential: {file: k, sandbox_env: MY_KEY}}]")
	grant, _ := policy.DecideURL(local, "POST", "https://api.anthropic.com/v1/messages")
	if limits := grant.Limits(); limits.Timeout != 5*time.Minute || limits.Request != 32<<20 {
		t.Errorf("limits = %v", limits)
	}
	if env := policy.SandboxEnv(); !slices.Equal(env, []string{"ANTHROPIC_API_KEY", "MY_KEY"}) {
		t.Errorf("dummy keys = %v", env)
	}
}

func TestAJobsKeyFromTheEnvironmentGoesToThePresetsOwnHostAlone(t *testing.T) {
	policy, err := rules.LoadJob("", rules.Job{
		Presets: []string{"anthropic, openai=proxy.test", "npm=https://r.test/"},
		Allow:   []string{"*.a.test", "http://mirror.test"},
		Getenv:  func(string) string { return "set" },
	})
	if err != nil {
		t.Fatal(err)
	}
	for call, want := range map[string]string{
		"POST api.anthropic.com/v1/messages": "X-Api-Key", "POST proxy.test/v1/responses": "unkeyed", "GET r.test/x": "unkeyed",
		"PUT x.a.test/": "unkeyed", "GET a.test/": "host_not_allowed",
	} {
		if got := sent(policy, call); got != want {
			t.Errorf("%s: got %s, want %s", call, got, want)
		}
	}
	expect(t, policy, "GET http://mirror.test/", "mirror.test:80")
	_, err = rules.LoadJob("", rules.Job{Presets: []string{"npm"}})
	if !errors.As(err, new(*rules.JobError)) || !strings.Contains(err.Error(), "--preset npm=HOST") {
		t.Errorf("npm with no host: %v", err)
	}
}

func TestObserveOpensUnlistedHTTPSAndNothingElse(t *testing.T) {
	policy := parse(t, "observe: true\nplain_http: p.test\nroutes: [{host: a.test, methods: GET}]")
	expect(t, policy, "PUT https://b.test/", rules.Observed)
	expect(t, policy, "PUT https://a.test/", "request_not_allowed")
	expect(t, policy, "GET http://b.test/", "plain_http_not_allowed")
	expect(t, policy, "GET http://p.test/", "host_not_allowed")
	expect(t, policy, "GET https://localhost/", "host_not_allowed")
}

func TestATunnelIsFoundByItsAddressOrName(t *testing.T) {
	policy := parse(t, `routes: [{host: "git.test:22", tunnel: true}, {host: "*.pin.test", tunnel: true}, {host: git.test}]`)
	host, _ := rules.ParseHost("git.test")
	made, _ := policy.TunnelAddress(host)
	other := netip.MustParseAddr("192.0.2.1")
	for _, tc := range []struct {
		to        netip.AddrPort
		sni, want string
	}{
		{netip.AddrPortFrom(made, 22), "", "git.test:22"},
		{netip.AddrPortFrom(made, 443), "", ""},
		{netip.AddrPortFrom(other, 22), "", ""},
		{netip.AddrPortFrom(other, 443), "x.pin.test", "*.pin.test"},
	} {
		grant, err := policy.DecideTunnel(&rules.Arrival{Source: local, Transparent: true, Destination: tc.to, ServerName: tc.sni})
		if err != nil || (grant == nil) != (tc.want == "") || grant != nil && grant.Route().Name() != tc.want {
			t.Errorf("%v %q: got %v, %v", tc.to, tc.sni, grant, err)
		}
	}
}
