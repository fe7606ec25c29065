package rules_test

import (
	"net/netip"
	"runtime"
	"testing"
	"weak"

	"github.com/postern-proxy/postern/internal/refusal"
)

func TestOpenCallIsUpheldUnlessItsPermissionShrinks(t *testing.T) {
	const host, addresses, key = "host: a.test, ", "addresses: [10.0.0.0/8], ", "credential: {file: key}, "
	const route = host + addresses + key
	source := netip.MustParseAddr("127.0.0.1")
	before := parse(t, "routes: [{"+route+"}]")
	grant, err := before.DecideURL(source, "POST", "https://a.test/v1")
	if err != nil {
		t.Fatal(err)
	}
	for config, want := range map[string]refusal.Code{
		route + "}]":                                "",
		route + "paths: [/v1]}]":                    "",
		route + "limits: {timeout: 1s}}]":           "",
		route + "confirm: [PUT]}]":                  "",
		route + "methods: [GET]}]":                  refusal.RequestNotAllowed,
		"host: b.test}]":                            refusal.HostNotAllowed,
		route + "confirm: [POST]}]":                 refusal.PolicyChanged,
		route + "name: other}]":                     refusal.PolicyChanged,
		route + "paths: [/v1], mcp: {}}]":           refusal.PolicyChanged,
		host + key + "}]":                           refusal.PolicyChanged,
		host + addresses + "}]":                     refusal.PolicyChanged,
		route + "write_credential: {file: other}}]": refusal.PolicyChanged,
		route + "}]\nsandboxes: [{name: local, workspace: w, from: [127.0.0.1]}]": refusal.PolicyChanged,
	} {
		after := parse(t, "routes: [{"+config).Succeeding(before)
		caller, _ := after.Identify(source)
		if got := refusal.CodeOf(after.Uphold(grant, caller)); got != want {
			t.Errorf("%s: got %q, want %q", config, got, want)
		}
	}
}

func TestSuccessorSharesRoutesButLetsItsPredecessorGo(t *testing.T) {
	first := parse(t, "routes: [{host: a.test}, {host: b.test}]")
	next := parse(t, "\nroutes: [{host: a.test}, {host: b.test, methods: [GET]}]").Succeeding(first)
	if next.Routes()[0] != first.Routes()[0] || next.Routes()[1] == first.Routes()[1] {
		t.Error("just the unchanged route should be shared")
	}
	gone := weak.Make(first)
	runtime.GC()
	if gone.Value() != nil {
		t.Error("the old policy is still held")
	}
	runtime.KeepAlive(next)
}

func TestControlKeysRotateWithoutARestart(t *testing.T) {
	const base = "routes: []\nlisten: {admin: '127.0.0.1:9465'}\n"
	running := parse(t, base+"admin: {control_keys: [{file: a}]}").Settings()
	if keys := running.NeedsRestart(parse(t, "\n"+base+"admin: {control_keys: [{file: a}, {file: b}]}").Settings()); keys != nil {
		t.Errorf("a second key needs a restart of %v", keys)
	}
	if keys := running.NeedsRestart(parse(t, base).Settings()); len(keys) != 1 || keys[0] != "admin.control_keys" {
		t.Errorf("turning the API off needs a restart of %v", keys)
	}
}
