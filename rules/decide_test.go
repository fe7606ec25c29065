package rules_test

import (
	"bufio"
	"fmt"
	"net/http"
	"net/netip"
	"strings"
	"testing"

	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/rules"
)

var local = netip.MustParseAddr("127.0.0.1")

func parse(t testing.TB, config string) *rules.Policy {
	t.Helper()
	policy, err := rules.Parse([]byte(config), "/etc/postern")
	if err != nil {
		t.Fatal(err)
	}
	return policy
}

// outcome is the name of the route that granted a call, or the code that refused it.
func outcome(grant *rules.Grant, err error) string {
	if err != nil {
		return string(refusal.CodeOf(err))
	}
	return grant.Route().Name()
}

func expect(t *testing.T, policy *rules.Policy, call, want string) {
	t.Helper()
	method, url, _ := strings.Cut(call, " ")
	if got := outcome(policy.DecideURL(local, method, url)); got != want {
		t.Errorf("%s: got %s, want %s", call, got, want)
	}
}

func canonical(t *testing.T, policy *rules.Policy, from rules.Arrival, head string) (rules.Call, error) {
	t.Helper()
	r, err := http.ReadRequest(bufio.NewReader(strings.NewReader(head + "\n\n")))
	if err != nil {
		t.Fatal(err)
	}
	if !from.Source.IsValid() {
		from.Source = local
	}
	caller, _ := policy.Identify(from.Source)
	return rules.NewCall(caller, &from, r)
}

func decide(t *testing.T, policy *rules.Policy, from rules.Arrival, head string) (*rules.Grant, error) {
	t.Helper()
	call, err := canonical(t, policy, from, head)
	if err != nil {
		return nil, err
	}
	return policy.Decide(call)
}

func TestTheMostSpecificHostWinsAndNeverFallsThrough(t *testing.T) {
	policy := parse(t, `
plain_http: mirror.test
routes:
  - {name: wide, host: "*.a.test"}
  - {name: deep, host: "*.x.a.test", methods: GET}
  - {name: exact, host: api.a.test, methods: [GET, WEBSOCKET]}
  - {name: mirror, host: "mirror.test:80"}
  - {name: unlisted, host: "other.test:80"}
  - {name: literal, host: "[2001:DB8:0::1]:8443"}
`)
	for call, want := range map[string]string{
		"PUT https://b.c.a.test/":            "wide",
		"WEBSOCKET https://B_c.a.test./":     "wide",
		"GET https://a.test/":                "host_not_allowed",
		"GET https://evila.test/":            "host_not_allowed",
		"GET https://b.a.test:444/":          "host_not_allowed",
		"GET https://y.x.a.test/":            "deep",
		"PUT https://y.x.a.test/":            "request_not_allowed",
		"WEBSOCKET https://y.x.a.test/":      "request_not_allowed",
		"WEBSOCKET https://api.a.test/":      "exact",
		"PUT https://api.a.test/":            "request_not_allowed",
		"get https://api.a.test/":            "request_not_allowed",
		"GET http://api.a.test/":             "plain_http_not_allowed",
		"GET http://api.a.test:443/":         "plain_http_not_allowed",
		"GET http://mirror.test/":            "mirror",
		"GET http://other.test/":             "plain_http_not_allowed",
		"GET https://[2001:db8::1]:8443/":    "literal",
		"TRACE https://b.a.test/":            "request_not_allowed",
		"track https://b.a.test/":            "request_not_allowed",
		"GET https://x.localhost/":           "host_not_allowed",
		"GET https://u@b.a.test/":            "request_malformed",
		"GET https://2130706433/":            "request_malformed",
		"GET https://127.1/":                 "request_malformed",
		"GET https://0177.0.0.1/":            "request_malformed",
		"GET https://[::ffff:127.0.0.1]/":    "request_malformed",
		"GET https://[fe80::1%25eth0]/":      "request_malformed",
		"GET https://b.a.test/a.b/..c/.d?..": "wide",
	} {
		expect(t, policy, call, want)
	}
	for _, dots := range []string{"..", ".", "%2e%2E", ".%2e", "..;x", `..\`, "..%2f", "..%5c", "%252e%252e", "%25%32%65.", "..%00", "%c0%ae%c0%ae", "%u002e.", "..%c0%af", "..%20", ".%09."} {
		expect(t, policy, "GET https://b.a.test/v1/"+dots+"/x", "request_malformed")
	}
}

func TestBothReadingsOfAPathMustReachTheSameRoute(t *testing.T) {
	policy := parse(t, `
routes:
  - {name: admin, host: a.test, paths: [/admin/**]}
  - {name: rest, host: a.test}
  - {name: narrow, host: b.test, paths: [/v1/*/info, "/dl/**/*.tgz", /dir/, /@scope%2fname]}
`)
	for url, want := range map[string]string{
		"a.test/admin":          "admin",
		"a.test/admin/a%2Fb":    "admin",
		"a.test/administrator":  "rest",
		"a.test/@scope%2fname":  "rest",
		"a.test/%61dmin/x":      "request_not_allowed",
		"a.test/%2561dmin/x":    "request_not_allowed",
		"a.test//admin/x":       "request_not_allowed",
		"a.test/admin%2Fx":      "request_not_allowed",
		"a.test/admin;v=1/x":    "request_not_allowed",
		"b.test/v1/x/info?q=/":  "narrow",
		"b.test/v1/x%2Fy/info":  "request_not_allowed",
		"b.test/v1//info":       "request_not_allowed",
		"b.test/v1/x/y/info":    "request_not_allowed",
		"b.test/dl/a.tgz":       "narrow",
		"b.test/dl/a/b/c.1.tgz": "narrow",
		"b.test/dl/a.tgz/b":     "request_not_allowed",
		"b.test/dir/":           "narrow",
		"b.test/dir":            "request_not_allowed",
		"b.test/@scope%2Fname":  "narrow",
	} {
		expect(t, policy, "GET https://"+url, want)
	}
}

func TestTunnelServerNameAndHostMustAgree(t *testing.T) {
	policy := parse(t, "routes: [{host: a.test}, {host: b.test}, {host: 192.0.2.1}]")
	target, _ := rules.ParseTarget("a.test:443", true)
	tunnel := rules.Arrival{TLS: true, Connect: target, ServerName: "A.test"}
	otherName := rules.Arrival{TLS: true, Connect: target, ServerName: "b.test"}
	captured := rules.Arrival{TLS: true, Transparent: true, ServerName: "a.test", Destination: netip.MustParseAddrPort("192.0.2.9:443")}
	nameless := rules.Arrival{TLS: true, Transparent: true, Destination: netip.MustParseAddrPort("192.0.2.1:443")}
	for _, tc := range []struct {
		from       rules.Arrival
		head, want string
	}{
		{tunnel, "GET / HTTP/1.1\nHost: a.test.:443", "a.test"},
		{tunnel, "GET https://a.test HTTP/1.1", "a.test"},
		{tunnel, "GET / HTTP/1.1\nHost: b.test", "host_mismatch"},
		{tunnel, "GET / HTTP/1.1\nHost: a.test:8443", "host_mismatch"},
		{tunnel, "GET https://b.test/ HTTP/1.1", "host_mismatch"},
		{tunnel, "GET http://a.test:443/ HTTP/1.1", "host_mismatch"},
		{tunnel, "OPTIONS * HTTP/1.1\nHost: a.test", "request_malformed"},
		{tunnel, "GET / HTTP/1.1\nHost: a.test\nUpgrade: h2c", "request_not_allowed"},
		{tunnel, "POST / HTTP/1.1\nHost: a.test\nUpgrade: websocket", "request_malformed"},
		{otherName, "GET / HTTP/1.1\nHost: a.test", "host_mismatch"},
		{captured, "GET / HTTP/1.1\nHost: a.test", "a.test"},
		{captured, "GET / HTTP/1.1\nHost: b.test", "host_mismatch"},
		{nameless, "GET / HTTP/1.1\nHost: 192.0.2.1", "192.0.2.1"},
		{nameless, "GET / HTTP/1.1\nHost: 192.0.2.2", "host_mismatch"},
		{rules.Arrival{}, "GET / HTTP/1.1\nHost: a.test", "request_malformed"},
	} {
		if got := outcome(decide(t, policy, tc.from, tc.head)); got != tc.want {
			t.Errorf("%q on %+v: got %s, want %s", tc.head, tc.from, got, tc.want)
		}
	}
}

func TestHeadersThatCouldChangeADecisionAreRefused(t *testing.T) {
	policy := parse(t, "routes: [{host: open.test}, {host: narrow.test, methods: GET}, {host: keyed.test, credential: {file: k}}]")
	for _, tc := range []struct{ host, header, want string }{
		{"open.test", "X-HTTP-Method-Override: DELETE", "open.test"},
		{"narrow.test", "X-HTTP-Method-Override: DELETE", "request_not_allowed"},
		{"narrow.test", "x_original_url: /admin", "request_not_allowed"},
		{"open.test", "X-Note: ${secret}", "open.test"},
		{"keyed.test", "Authorization: Bearer ${secret}", "keyed.test"},
		{"keyed.test", "Authorization: Bearer ${other}", "placeholder_not_allowed"},
		{"keyed.test", "X-Note: ${secret}", "placeholder_not_allowed"},
	} {
		if got := outcome(decide(t, policy, rules.Arrival{}, "GET https://"+tc.host+"/ HTTP/1.1\n"+tc.header)); got != tc.want {
			t.Errorf("%s to %s: got %s, want %s", tc.header, tc.host, got, tc.want)
		}
	}
}

func TestAQueryKeyIsRemovedAndNoOtherByteChanges(t *testing.T) {
	policy := parse(t, "routes: [{host: a.test, credential: {file: k, remove_query: key}}]")
	for uri, want := range map[string]string{
		"/x?b=2&a=%2F;c&&monkey=1": "/x?b=2&a=%2F;c&&monkey=1",
		"/x?key=theirs":            "/x",
		"/x?a=1&%6Bey=theirs&b=%7": "/x?a=1&b=%7",
	} {
		if grant, err := policy.DecideURL(local, "GET", "https://a.test"+uri); err != nil || grant.URI() != want {
			t.Errorf("%s: got %v, %v", uri, grant, err)
		}
	}
}

func TestSandboxesAreToldApartBySource(t *testing.T) {
	policy := parse(t, `
routes: [{name: all, host: "*.a.test"}, {name: api, host: api.a.test, redirect_to: cdn.test}]
sandboxes:
  - {name: wide, from: 10.0.0.0/8}
  - {name: narrow, from: [10.1.0.0/16, "fd00::/64"], routes: all}
`)
	for _, tc := range []struct{ source, host, want string }{
		{"10.2.0.1", "api.a.test", "api"},
		{"::ffff:10.1.0.1", "www.a.test", "all"},
		{"10.1.0.1", "api.a.test", "host_not_allowed"},
		{"fd00::1%eth0", "www.a.test", "all"},
		{"127.0.0.1", "www.a.test", "sandbox_unknown"},
	} {
		if got := outcome(policy.DecideURL(netip.MustParseAddr(tc.source), "GET", "https://"+tc.host)); got != tc.want {
			t.Errorf("%s to %s: got %s, want %s", tc.source, tc.host, got, tc.want)
		}
	}
	one, _ := policy.DecideURL(netip.MustParseAddr("10.2.0.1"), "GET", "https://api.a.test")
	other, _ := policy.DecideURL(netip.MustParseAddr("10.2.0.2"), "GET", "https://api.a.test")
	if one.Scope() == other.Scope() {
		t.Error("two addresses of one range share a scope")
	}
	cdn, _ := rules.ParseHost("cdn.test")
	wide, _ := policy.CallerNamed("wide")
	narrow, _ := policy.CallerNamed("narrow")
	if !policy.Resolves(wide, cdn) || policy.Resolves(narrow, cdn) {
		t.Error("a redirect's host must resolve for those who have its route, and for no other")
	}
	if got := outcome(parse(t, "routes: [{host: a.test}]").DecideURL(netip.MustParseAddr("10.0.0.1"), "GET", "https://a.test")); got != "sandbox_unknown" {
		t.Errorf("with no sandboxes listed, a remote client got %s", got)
	}
}

func TestZeroValuesAndEndedGrantsRefuse(t *testing.T) {
	policy := parse(t, "routes: [{host: a.test}]")
	grant, _ := policy.DecideURL(local, "GET", "https://a.test")
	if err := grant.Check(); err != nil {
		t.Fatal(err)
	}
	grant.End()
	_, zeroCaller := policy.DecideURLAs(rules.Caller{}, "GET", "https://a.test")
	_, zeroPolicy := new(rules.Policy).DecideURL(local, "GET", "https://a.test")
	_, zeroCall := policy.Decide(rules.Call{})
	for i, err := range []error{grant.Check(), new(rules.Grant).Check(), (*rules.Grant)(nil).Check(), zeroCaller, zeroPolicy, zeroCall} {
		if err == nil {
			t.Errorf("case %d was allowed", i)
		}
	}
}

func Example() {
	policy, err := rules.Parse([]byte("routes: [{host: api.example.com, methods: [GET]}]"), ".")
	if err != nil {
		fmt.Println(err)
		return
	}
	source := netip.MustParseAddr("127.0.0.1")
	if grant, err := policy.DecideURL(source, "GET", "https://api.example.com/v1/items"); err == nil {
		fmt.Println(grant.Target(), grant.Limits().Timeout)
		grant.End()
	}
	_, err = policy.DecideURL(source, "DELETE", "https://api.example.com/v1/items")
	fmt.Println(err)
	// Output:
	// api.example.com:443 30s
	// request_not_allowed: no route allows DELETE on this path
}
