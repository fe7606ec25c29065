package rules_test

import (
	"testing"
	"time"

	"github.com/postern-proxy/postern/rules"
)

func TestNoOtherRouteReachesAGatedEndpoint(t *testing.T) {
	policy := parse(t, `
routes:
  - {name: gate, host: a.test, paths: /api/mcp, credential: {file: r}, mcp: }
  - {name: rest, host: a.test, paths: [/*/*/, /*/*/x, /API/**, /docs/**, /.well-known/**]}
`)
	for call, want := range map[string]string{
		"POST https://a.test/api/mcp":                                "gate",
		"GET https://a.test/docs/mcp":                                "rest",
		"GET https://a.test/.well-known/security.txt":                "rest",
		"PUT https://a.test/api/mcp":                                 "request_not_allowed",
		"WEBSOCKET https://a.test/api/mcp":                           "request_not_allowed",
		"POST https://a.test/api/mcp?read_only=false":                "request_not_allowed",
		"POST https://a.test/api/mcp/":                               "request_not_allowed",
		"POST https://a.test/api/mcp/x":                              "request_not_allowed",
		"POST https://a.test/API/MCP":                                "request_not_allowed",
		"GET https://a.test/.well-known/oauth-protected-resource/ap": "request_not_allowed",
	} {
		expect(t, policy, call, want)
	}
	if gated := policy.Gated(); len(gated) != 1 || gated[0].MCP().Expose != rules.Handles || !gated[0].MCP().Allows("any") {
		t.Error("a bare mcp key must turn the gate on, with its defaults")
	}
}

func TestTheGateSaysWhichOfItsRequestsAreReads(t *testing.T) {
	policy := parse(t, `
routes:
  - host: a.test
    paths: /mcp
    credential: {file: r}
    write_credential: {file: w}
    mcp: {query: set=1, tools: get_*, overrides: {get_x: {limits: {timeout: 1m}, schema: {required: [a]}}}}
`)
	grant, _ := policy.DecideURL(local, "POST", "https://a.test/mcp")
	gate := grant.Route().MCP()
	rule := gate.Overrides["get_x"]
	if !gate.Allows("get_x") || gate.Allows("forget_x") || string(rule.Schema) != `{"required":["a"]}` {
		t.Errorf("gate = %+v", gate)
	}
	for read, file := range map[bool]string{true: "r", false: "w"} {
		derived, err := grant.ForGate(read, rule.Limits)
		if err != nil || derived.Credential().File != "/etc/postern/"+file || derived.URI() != "/mcp?set=1" || derived.Limits().Timeout != time.Minute {
			t.Errorf("read %v: %+v, %v", read, derived, err)
		}
	}
}
