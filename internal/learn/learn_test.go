package learn_test

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/postern-proxy/postern/internal/learn"
	"github.com/postern-proxy/postern/rules"
)

// call is a log line. More fields override the defaults.
func call(host, method string, more ...string) string {
	return fmt.Sprintf(`{"v":1,"event":"call","route":"(observed)","port":443,"host":%q,"method":%q%s}`+"\n",
		host, method, strings.Join(append([]string{""}, more...), ","))
}

const unlisted = `"route":"","refusal":"host_not_allowed"`

type result struct {
	t      *testing.T
	text   string
	policy *rules.Policy
}

func propose(t *testing.T, base string, lines ...string) result {
	t.Helper()
	var log learn.Log
	if err := log.Read(strings.NewReader(strings.Join(lines, ""))); err != nil {
		t.Fatal(err)
	}
	proposal, err := log.Propose([]byte(base), "/")
	if err != nil {
		t.Fatal(err)
	}
	policy, err := rules.Parse([]byte(proposal.Config), "/")
	if err != nil {
		t.Fatal(err)
	}
	return result{t, proposal.Config, policy}
}

func (r result) allows(want bool, method, url string) result {
	r.t.Helper()
	if _, err := r.policy.DecideURL(netip.MustParseAddr("127.0.0.1"), method, url); (err == nil) != want {
		r.t.Errorf("%s %s: got %v under\n%s", method, url, err, r.text)
	}
	return r
}

func (r result) has(want bool, text string) result {
	r.t.Helper()
	if strings.Contains(r.text, text) != want {
		r.t.Errorf("holds %q: want %v in\n%.2000s", text, want, r.text)
	}
	return r
}

func (r result) routes(want int) result {
	r.t.Helper()
	if got := len(r.policy.Routes()); got != want {
		r.t.Errorf("got %d routes, want %d, in\n%.2000s", got, want, r.text)
	}
	return r
}

func TestUntidyLogsAreRead(t *testing.T) {
	propose(t, learn.NoConfig,
		"\ufeff"+strings.ReplaceAll(call("bom.test", "GET"), "\n", "\r\n"),
		strings.Repeat(" ", 1<<20)+call("overlong.test", "GET"),
		"postern-1 | "+call("Prefixed.Test.", "PUT", unlisted, `"port":8443`),
		"[1]\n{}\nnot json\n", call("future.test", "GET", `"v":2`),
		call("torn.test", "GET")[:70],
	).routes(2).allows(true, "GET", "https://bom.test/").allows(false, "PUT", "https://bom.test/").
		allows(true, "PUT", "https://prefixed.test:8443/").allows(false, "PUT", "https://prefixed.test/")
}

func TestLogTextCannotAddYAMLOrWiden(t *testing.T) {
	lines := []string{call("null", "NULL")}
	for _, bad := range []string{"*.evil.test", "*", "evil.test\n- host: b.test", "evil.test, b.test", "evil.test/x", "evil.test #", "localhost", ""} {
		lines = append(lines, call(bad, "GET"), call("any.test", bad), call("null", "NULL", fmt.Sprintf(`"route":%q`, "x"+bad)),
			call("null", "NULL", fmt.Sprintf(`"refusal":"redirect_not_allowed","redirect_to":%q`, bad)))
	}
	lines = append(lines, call("any.test", "TRACE"), call("any.test", "OTHER"), call("null", "NULL", `"response_bytes":9223372036854775807`))
	propose(t, learn.NoConfig, lines...).routes(1).has(false, "evil").has(false, "redirect_to").
		allows(true, "NULL", "https://null/").allows(false, "GET", "https://any.test/")
}

func TestMemoryIsBounded(t *testing.T) {
	var lines []string
	for i := range 4200 {
		lines = append(lines, call(fmt.Sprintf("h%d.test", i), "GET"))
	}
	propose(t, learn.NoConfig, lines...).routes(4096).has(true, "too varied")
}

func TestPlainHTTPAndPrivateAddressesAreOnlySuggested(t *testing.T) {
	r := propose(t, learn.NoConfig,
		call("plain.test", "GET", `"route":"","port":80,"refusal":"plain_http_not_allowed"`),
		call("wiki.test", "GET", `"refusal":"address_not_public","config_key":"routes[].addresses"`),
		call("never.test", "GET", `"refusal":"address_not_public"`),
		call("name.test", "", unlisted, `"event":"dns","port":0`),
	).routes(1).has(true, "plain_http: [").has(true, "addresses: [").has(true, "DNS refused name.test").
		allows(false, "GET", "http://plain.test/").allows(true, "GET", "https://wiki.test/")
	if r.policy.GrantFor(r.policy.Routes()[0]).Opens(netip.MustParseAddr("10.0.0.1")) {
		t.Error("a private address was opened")
	}
}

func TestLimitsRiseOnlyWhenHitOrNeared(t *testing.T) {
	propose(t, learn.NoConfig, call("a.test", "GET", `"response_bytes":4194304,"duration_us":15000000`)).has(false, "limits")
	lines := []string{call("a.test", "GET", `"route":"a.test","duration_us":20000000,"request_bytes":5000000,"response_bytes":6291456`)}
	once := propose(t, "routes: {host: a.test}", lines...).has(true, "{timeout: 1m, request: 10MiB, response: 12MiB}")
	if twice := propose(t, once.text, lines...); twice.text != once.text {
		t.Errorf("the same log changed the config again:\n%s", twice.text)
	}
}

func TestAStoppedCallGetsRoomForAllThatItDidNotShow(t *testing.T) {
	const download, redirect = "{timeout: 10m, response: 1024MiB}", `"refusal":"redirect_not_allowed","redirect_to":"cdn.test"`
	for fields, want := range map[string]string{
		`"refusal":"request_too_large"`:  "{timeout: 10m, request: 1024MiB}",
		`"refusal":"response_too_large"`: download,
		`"refusal":"deadline_exceeded"`:  download,
		redirect:                         download,
	} {
		propose(t, learn.NoConfig, call("a.test", "GET", fields)).has(true, want).has(true, "is a guess")
	}
	propose(t, learn.NoConfig, call("a.test", "GET", `"refusal":"redirect_not_allowed"`)).has(false, "limits")
	for _, route := range propose(t, learn.NoConfig, call("a.test", "GET", redirect), call("cdn.test", "GET")).routes(2).policy.Routes() {
		if got := route.Limits().Response; got != 1<<30 {
			t.Errorf("the response limit of %s is %d", route.Name(), got)
		}
	}
}

func TestExistingRulesAreNotWorkedAround(t *testing.T) {
	base := "routes:\r\n- &a {name: a, host: '*.a.test', methods: GET}\r\n- {<<: *a, name: b, host: b.test}\r\n"
	propose(t, base,
		call("x.a.test", "POST", unlisted), call("b.test", "POST", `"route":"","refusal":"request_not_allowed"`),
		call("x.a.test", "GET", `"route":"a","refusal":"response_too_large"`), call("a.test", "POST", unlisted),
	).routes(3).has(true, "# The route a needs: limits").
		allows(false, "POST", "https://x.a.test/").allows(false, "POST", "https://b.test/").allows(true, "POST", "https://a.test/")
}

func TestAPresetIsUsedOnlyIfItAllowsTheJob(t *testing.T) {
	download := call("files.pythonhosted.org", "GET")
	propose(t, learn.NoConfig, download).has(true, "preset: pypi")
	propose(t, learn.NoConfig, download, call("pypi.org", "DELETE")).has(false, "preset: pypi").has(true, "# The preset pypi").
		allows(true, "DELETE", "https://pypi.org/x")
	propose(t, "routes: [{host: pypi.org, paths: /one}] # kept", download).has(true, "# kept").allows(false, "GET", "https://pypi.org/simple/x/")
}

func TestAPresetThatListsPathsDoesNotStandInForAHost(t *testing.T) {
	propose(t, learn.NoConfig, call("github.com", "GET")).allows(true, "GET", "https://github.com/someone").allows(false, "POST", "https://github.com/")
}

func TestRoutesThatCameFromFlagsAreNoted(t *testing.T) {
	const base, note = "routes: {host: a.test}", "routes that are not here"
	propose(t, base, call("a.test", "GET", `"route":"a.test"`)).has(false, note)
	propose(t, base, call("b.test", "GET", `"route":"b.test"`)).has(true, note)
}

func TestCommentsSurviveInAnyStyle(t *testing.T) {
	for _, base := range []string{"{routes: []} # kept", "routes: [] # kept", "\ufeff---\r\n# kept\r\nroutes:\r\n  host: a.test\r\n---\r\n"} {
		propose(t, base, call("new.test", "GET")).has(true, "# kept").allows(true, "GET", "https://new.test/")
	}
}
