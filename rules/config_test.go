package rules_test

import (
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/postern-proxy/postern/rules"
)

func TestASlipInTheConfigIsRefusedWithItsLineAndCause(t *testing.T) {
	const route = "routes:\n  - host: a.test\n"
	for _, tc := range []struct{ config, want string }{
		{"", "empty"},
		{"listen: {}", "no routes"},
		{route + "    path: [/v1]\n", `line 3: unknown key "path" in routes; did you mean "paths"?`},
		{"Routes: []", `did you mean "routes"?`},
		{route + "    host: b.test\n", `line 3: key "host" is repeated (see line 2)`},
		{route + "    paths:\n", "line 3: paths is empty"},
		{route + "    methods: []\n", "line 3: methods is empty"},
		{route + "    credential:\n", "credential is empty"},
		{route + "    methods: GET, POST\n", `"GET, POST": expected one method`},
		{route + "    methods: [trace]\n", "always refused"},
		{route + "    paths: [v1]\n", "starts with /"},
		{route + "    paths: [/a/../b]\n", ".. segment"},
		{route + "    paths: [/a**]\n", "whole segment"},
		{route + "    limits: {timeout: 30}\n", `timeout "30": expected a time`},
		{route + "    limits: {response: \"1,5 MB\"}\n", "no comma"},
		{route + "    limits: {response: 0}\n", "above zero"},
		{route + "    addresses: [10.2.0.5/16]\n", "10.2.0.0/16"},
		{route + "    credential: {file: ~/key}\n", "not expanded"},
		{route + "    credential: {file: k, value: Bearer}\n", "exactly one ${secret}"},
		{route + "    credential: {file: k, value: \"${secret} ${HOME}\"}\n", "no other ${"},
		{route + "    credential: {file: k, value: Bearer ${secret}}\n", "in quotes"},
		{route + "    credential:\n      file: k\n      value: “Bearer ${secret}”\n", "curly quotes"},
		{route + "    credential: {file: k, header: Host}\n", "belongs to the connection"},
		{route + "    credential: {file: k, vault: {path: a/b, field: c}}\n", "either file or vault"},
		{route + "    credential: {vault: {path: secret/../sys, field: c}}\n", "dot segment"},
		{route + "    credential: {vault: {path: secret/a}}\n", "both path and field"},
		{route + "\tpaths: [/a]\n", "line 3: \"\\tpaths: [/a]\": indent with spaces"},
		{route + "---\nroutes: []\n", "second document"},
		{"routes:\n  - host: *.a.test\n", "starts with * in quotes"},
		{"routes:\n  - host: https://a.test\n", "no scheme or path"},
		{"routes:\n  - host: '*'\n", "*.example.com"},
		{"routes:\n  - host: localhost:8080\n", "always refused"},
		{"routes:\n  - host: 0x7f.1\n", "four decimal numbers"},
		{"routes:\n  - host: bücher.test\n", "xn--"},
		{"routes:\n  - a.test\n", `takes keys with values (key: value), not "a.test"`},
		{"routes:\n  - name: a\n", "line 2: a route needs a host"},
		{"routes: [{host: a.test, name: n}, {host: b.test, name: n}]", `two routes are named "n"`},
		{route + "sandboxes: [{name: s, from: 10.0.0.1, routes: [a.tset]}]", `did you mean "a.test"?`},
		{route + "sandboxes: [{name: s, from: 10.0.0.1, routes: []}]", "routes is empty"},
		{route + "sandboxes: [{name: s, from: 10.0.0.1}, {name: t, from: 10.0.0.1/32}]", "same range"},
		{route + "plain_http: '*.a.test'", "exact hosts"},
		{route + "vault: {address: vault.test}", "expected a URL"},
		{route + "ca: {cert_file: c}", "both cert_file and key_file"},
		{route + "upstream: {hosts: {a.test: 10.0.0.1, A.test.: 10.0.0.2}}", "repeated"},
		{"plain_http: x.a.test:80\nroutes: [{host: '*.a.test:80', credential: {file: k}}]", "in clear"},
		{"routes: [{preset: gihtub}]", `did you mean "github"?`},
		{"routes: [{preset: npm}]", "no host of its own"},
		{"routes: [{preset: pypi, repos: a/b}]", "does not take repos"},
		{"routes: [{preset: github, repos: b}]", "owner/name"},
		{"routes: [{preset: docker, credential: {file: k}}]", "needs basic_user"},
		{route + "    access: read\n", "go with a preset"},
		{route + "    tunnel: true\n    credential: {file: k}\n", "a tunnel is not read"},
		{route + "  - {host: a.test, tunnel: true}\n", "no other route"},
		{route + "    credential: {vault: {path: 'kv/{workspace}-w', field: c}}\n", "whole segment"},
		{route + "    credential: {file: k}\n    user_id_header: authorization\n", "the credential's header"},
		{route + "vault: {auth: {token_file: t, jwt: {role: r, token_file: j}}}", "choose one"},
		{route + "vault: {auth: {approle: {role_id: r}}}", "needs secret_id_file"},
		{route + "ca: {vault: {lifetime: 1h}}", "path of a PKI engine"},
		{route + "    mcp: {}\n", "one endpoint"},
		{route + "    name: m\n    paths: /mcp\n    mcp: {}\n  - host: a.test\n", "with no gate"},
		{route + "    paths: /mcp\n    mcp: {tools: []}\n", "tools is empty"},
		{route + "    paths: /mcp\n    mcp: {overrides: {x: {class: safe}}}\n", "expected one of: read, reversible_write"},
		{"servers: [{name: s, dir: ., command: node x.js}]", "absolute path"},
		{"servers: [{name: s, dir: ., command: /bin/x}]", "sha256 needs an entry"},
		{route + "listen: {admin: '0.0.0.0:9465'}", "needs a url and TLS"},
		{route + "approvals: {webhook: {url: 'https://h.test'}}", "both url and key"},
		{route + "    confirm: true\n", `confirm "TRUE": expected the methods that wait`},
		{route + "    confirm: [PUT, PSOT]\n", `confirm "PSOT"`},
		{route + "vault:\n  auth:\n    token_file:\n", "line 5: token_file is empty"},
		{route + "ca: {cert_file: null, key_file: null}", "cert_file is empty"},
		{route + "    confirm: websocket\n", "cannot be confirmed"},
		{route + "    limits: {rate: 50}\n", "such as 50/s"},
		{route + "    limits: {concurrency: -1}\n", "concurrency \"-1\""},
		{route + "store: {redis: '10.0.0.5:6379'}", "expected a URL"},
		{route + "sandboxes: [{name: s, jwt: {issuer: i, audience: a}}]", "a scope or a subject"},
		{"routes: &r [{<<: &m {<<: *m}}]", "expands to more"},
	} {
		if _, err := rules.Parse([]byte(tc.config), "/etc"); err == nil || !strings.Contains(err.Error(), tc.want) {
			t.Errorf("%q: got %v, want %q", tc.config, err, tc.want)
		}
	}
}

func TestAConfigAsPeopleTypeItMeansTheSame(t *testing.T) {
	typed := "\ufeffroutes:\r\n  - host: API.Example.COM.\r\n    methods: get\r\n    paths: /v1/**\r\n" +
		"    limits: {timeout: 2 M, response: 64 MB}\r\n    credential: {header: x-api-key, value: \"${secret}\", file: key}\r\n---\r\n"
	grant, err := parse(t, typed).DecideURL(local, "GET", "https://api.example.com/v1/x")
	if err != nil {
		t.Fatal(err)
	}
	if want := (rules.Limits{Timeout: 2 * time.Minute, Request: 8 << 20, Response: 64e6}); grant.Limits() != want {
		t.Errorf("limits = %+v", grant.Limits())
	}
	if c := grant.Credential(); c.Header != "X-Api-Key" || c.Prefix != "" || c.File != "/etc/postern/key" {
		t.Errorf("credential = %+v", c)
	}
}

func TestRoutesCanShareSettingsThroughAnchors(t *testing.T) {
	policy := parse(t, "routes:\n  - &base {host: a.test, methods: GET}\n  - {<<: *base, host: b.test}\n")
	expect(t, policy, "GET https://b.test/", "b.test")
	expect(t, policy, "PUT https://b.test/", "request_not_allowed")
}

func TestTheFirstAnchorMergedWinsWithAllThatItMerges(t *testing.T) {
	policy := parse(t, `routes:
  - &reads {host: a.test, methods: GET}
  - &narrow {<<: *reads, host: b.test}
  - &wide {host: c.test, methods: [GET, PUT]}
  - {<<: [*narrow, *wide], host: d.test}`)
	expect(t, policy, "GET https://d.test/", "d.test")
	expect(t, policy, "PUT https://d.test/", "request_not_allowed")
}

func TestAnUnusualMethodIsConfirmedWhereTheRouteListsIt(t *testing.T) {
	grant, err := parse(t, "routes: [{host: a.test, methods: [GET, BAN], confirm: ban}]").DecideURL(local, "BAN", "https://a.test/")
	if err != nil || !grant.NeedsApproval() {
		t.Errorf("the call does not wait: %v", err)
	}
}

func TestAJobKeepsEveryFileOfTheConfigFromItsCommand(t *testing.T) {
	path := filepath.Join(t.TempDir(), "postern.yaml")
	if err := os.WriteFile(path, []byte(`routes: []
store: {redis: "rediss://10.0.0.5", password: {file: /redis.key}, ca_file: /redis.pem}
admin: {oidc: {issuer: "https://id.test", client_id: c, ca_file: /oidc.pem}}
sandboxes: [{name: s, jwt: {issuer: i, audience: a, scope: s, jwks_file: /keys.json, ca_file: /jwt.pem}}]`), 0o600); err != nil {
		t.Fatal(err)
	}
	policy, err := rules.LoadJob(path, rules.Job{})
	if err != nil {
		t.Fatal(err)
	}
	if got := policy.SecretFiles(); !slices.Equal(got, []string{"/redis.key"}) {
		t.Errorf("secret files = %q", got)
	}
	for _, file := range []string{path, "/redis.pem", "/oidc.pem", "/keys.json", "/jwt.pem"} {
		if !slices.Contains(policy.PolicyFiles(), file) {
			t.Errorf("%s is not among the policy's files", file)
		}
	}
	if store := policy.Settings().Store; store != (rules.Store{}) {
		t.Errorf("the job shares the store %+v", store)
	}
}

func TestARouteThatIsNeverReachedGetsAWarning(t *testing.T) {
	const keyed = "  - {host: a.test, credential: {file: k}}\n"
	if got := parse(t, "routes:\n  - {host: a.test}\n"+keyed).Warnings(); len(got) != 1 || !strings.HasPrefix(got[0], "line 3") {
		t.Errorf("warnings = %q", got)
	}
	if got := parse(t, "routes:\n  - {host: a.test, methods: GET}\n"+keyed).Warnings(); got != nil {
		t.Errorf("warnings = %q", got)
	}
}

func TestDefaults(t *testing.T) {
	t.Setenv("XDG_STATE_HOME", "/state")
	policy := parse(t, "routes: [{host: a.test, credential: {file: k}}]")
	want := rules.Settings{Listen: rules.Listen{Proxy: netip.MustParseAddrPort("127.0.0.1:3128")}, StateDir: "/state/postern"}
	want.Approvals.Hold = 20 * time.Second
	if !reflect.DeepEqual(policy.Settings(), want) {
		t.Errorf("settings = %+v", policy.Settings())
	}
	grant, _ := policy.DecideURL(local, "GET", "https://a.test")
	if want := (rules.Limits{Timeout: 30 * time.Second, Request: 8 << 20, Response: 8 << 20}); grant.Limits() != want {
		t.Errorf("limits = %+v", grant.Limits())
	}
	if c := grant.Credential(); c.Header != "Authorization" || c.Prefix != "Bearer " {
		t.Errorf("credential = %+v", c)
	}
}

func FuzzParse(f *testing.F) {
	f.Add("routes: [{host: a.test, paths: /v1/**, credential: {file: k}}]\nsandboxes: [{name: s, from: 10.0.0.0/8}]")
	f.Add("routes:\n- &a {host: '*.a.test:8443', limits: {idle: 1s}}\n- <<: *a\nupstream: {hosts: {a.test: '::1'}}")
	f.Fuzz(func(t *testing.T, config string) {
		policy, err := rules.Parse([]byte(config), "/etc")
		if (policy == nil) == (err == nil) {
			t.Fatalf("policy %v beside error %v", policy, err)
		}
	})
}
