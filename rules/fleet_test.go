package rules_test

import (
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/postern-proxy/postern/rules"
)

const fleet = `
routes: [{name: a, host: a.test, limits: {rate: 50 / S, concurrency: 2}}, {name: b, host: b.test}]
sandboxes:
  - {name: listed, from: 10.0.0.0/24}
  - {name: pods, jwt: {issuer: i, audience: a, subject: "system:serviceaccount:agents:*", scope: egress}}
`

func TestARegisteredSandboxHasItsOwnRoutesAndScope(t *testing.T) {
	policy, added := parse(t, fleet), rules.Registration{Name: "job", Routes: []string{"a"}}
	if err := policy.CheckRegistration(added, netip.MustParseAddr("10.0.1.1")); err != nil {
		t.Fatal(err)
	}
	one, _ := policy.DecideURLAs(added.Caller("1"), "GET", "https://a.test")
	next, _ := policy.DecideURLAs(added.Caller("2"), "GET", "https://a.test")
	if one.Scope() == next.Scope() || one.Caller().ID() == next.Caller().ID() {
		t.Error("a sandbox inherits from an earlier one of its name")
	}
	if want := (rules.Quota{Rate: rules.Rate{Calls: 50, Period: time.Second}, Concurrency: 2}); one.Route().Quota() != want {
		t.Errorf("quota = %v", one.Route().Quota())
	}
	if got := outcome(policy.DecideURLAs(added.Caller("1"), "GET", "https://b.test")); got != "host_not_allowed" {
		t.Errorf("a route it was not given: %s", got)
	}
	for want, err := range map[string]error{
		"of that name": policy.CheckRegistration(rules.Registration{Name: "listed"}, netip.Addr{}),
		"belongs to":   policy.CheckRegistration(added, netip.MustParseAddr("10.0.0.1")),
		"no route":     policy.CheckRegistration(rules.Registration{Name: "job", Routes: []string{"c"}}, netip.Addr{}),
		"a workspace":  policy.CheckRegistration(rules.Registration{Name: "job", Workspace: "../x"}, netip.Addr{}),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestATokenNeedsItsSubjectAndScope(t *testing.T) {
	entry := parse(t, fleet).JWTs()[0]
	for subject, scopes := range map[string][]string{"system:serviceaccount:agents:x": {"other"}, "system:serviceaccount:web:x": {"egress"}} {
		if _, ok := entry.Admit(subject, scopes, "pod"); ok {
			t.Errorf("%s with %v was admitted", subject, scopes)
		}
	}
	if caller, ok := entry.Admit("system:serviceaccount:agents:x", []string{"egress"}, "pod"); !ok || caller.Name() != "pods" {
		t.Error("a good token was refused")
	}
}

func TestLoopbackIsNoSandboxWhereAPlatformAddsThem(t *testing.T) {
	expect(t, parse(t, "routes: [{host: a.test}]\nadmin: {control_keys: {file: k}}"), "GET https://a.test", "sandbox_unknown")
}
