package rules_test

import "testing"

func TestConfirmCoversItsMethodsInAnyCase(t *testing.T) {
	policy := parse(t, "routes: [{host: a.test, confirm: post}]")
	for method, want := range map[string]bool{"GET": false, "POST": true, "post": true} {
		if grant, err := policy.DecideURL(local, method, "https://a.test"); err != nil || grant.NeedsApproval() != want {
			t.Errorf("%s: %v, %v", method, grant, err)
		}
	}
	expect(t, policy, "WEBSOCKET https://a.test", "request_not_allowed")
}

func TestAPolicysVersionFollowsWhatDecidesACall(t *testing.T) {
	version := parse(t, "routes: [{host: a.test, confirm: [POST]}]").Version()
	if parse(t, "# a replica\nlisten: {proxy: ':1'}\nroutes:\n  - host: 'a.test'\n    confirm: [POST]\n").Version() != version {
		t.Error("layout or a listener changed the version")
	}
	if parse(t, "routes: [{host: a.test, confirm: [PUT]}]").Version() == version {
		t.Error("a rule did not change the version")
	}
}

func TestStateFromHasAShortAndALongForm(t *testing.T) {
	policy := parse(t, "routes: [{host: a.test, paths: /mcp, mcp: {overrides: {a: {state_from: get}, b: {state_from: {tool: get, proposed: text}}}}}]")
	if rules := policy.Gated()[0].MCP().Overrides; rules["a"].StateFrom.Tool != "get" || rules["b"].StateFrom.Proposed != "text" {
		t.Errorf("overrides = %+v", rules)
	}
}
