package tools_test

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/postern-proxy/postern/internal/mcp"
	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/internal/tools"
	"github.com/postern-proxy/postern/rules"
)

// object parses as leniently as a lock file is parsed.
func object(t *testing.T, text string) mcp.Object {
	t.Helper()
	value, err := jsonschema.UnmarshalJSON(strings.NewReader(text))
	if err != nil {
		t.Fatalf("%.200s: %v", text, err)
	}
	return value.(map[string]any)
}

func route(t *testing.T, settings string) *rules.Route {
	t.Helper()
	policy, err := rules.Parse([]byte("routes: [{name: notes, host: mcp.example.com, paths: [/mcp], mcp: {"+settings+"}}]"), t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	return policy.Gated()[0]
}

func tool(t *testing.T, schema, override string) *tools.Tool {
	t.Helper()
	return tools.NewTool(route(t, "overrides: {get: {"+cmp.Or(override, "class: read")+"}}"), object(t, `{"name":"get","inputSchema":`+schema+`}`))
}

// check returns the cause of the refusal, or "".
func check(t *testing.T, tool *tools.Tool, args string) string {
	t.Helper()
	err := tool.Check(object(t, args))
	if err == nil {
		return ""
	}
	refused, ok := errors.AsType[*refusal.Error](err)
	if !ok || len(refused.What) > 8<<10 || strings.ContainsAny(refused.What, "\x1b\n") {
		t.Fatalf("not a short, plain refusal: %.500q", err)
	}
	return refused.Cause
}

func want(t *testing.T, tool *tools.Tool, args, cause string) {
	t.Helper()
	if got := check(t, tool, args); got != cause {
		t.Errorf("%.100s: refused for %q, want %q", args, got, cause)
	}
}

func TestUndeclaredFieldsAreRefusedAtEveryDepth(t *testing.T) {
	const a, b = `{"properties":{"a":{"type":"number"}}}`, `{"properties":{"b":{"type":"number"}},"required":["b"]}`
	const draft7, draft2020 = "http://json-schema.org/draft-07/schema#", "https://json-schema.org/draft/2020-12/schema"
	for name, c := range map[string]struct{ only, schema, good, bad string }{
		"nested":         {"", a, `{"a":1}`, `{"a":1,"x":1}`},
		"ref":            {"", `{"$ref":"#/definitions/a"}`, `{"a":1}`, `{"x":1}`},
		"recursive":      {"", `{"$ref":"#"}`, `{"v":{"v":{}}}`, `{"v":{"v":{"x":1}}}`},
		"allOf":          {"", `{"allOf":[` + a + `,` + b + `]}`, `{"a":1,"b":1}`, `{"b":1,"x":1}`},
		"allOf, deeper":  {"", `{"allOf":[{"properties":{"o":` + a + `}},{"properties":{"o":` + b + `}}]}`, `{"o":{"a":1,"b":1}}`, `{"o":{"b":1,"x":1}}`},
		"failed anyOf":   {"", `{"anyOf":[` + a + `,` + b + `]}`, `{"a":1,"b":1}`, `{"a":1,"b":"text"}`},
		"failed oneOf":   {"", `{"oneOf":[` + a + `,` + b + `]}`, `{"a":1}`, `{"a":"text","b":1}`},
		"nullable":       {"", `{"anyOf":[{"type":"null"},` + a + `]}`, `null`, `{"x":1}`},
		"then":           {"", `{"if":{"required":["b"]},"then":` + b + `,"else":` + a + `}`, `{"b":1}`, `{"a":1,"b":1}`},
		"not":            {"", `{"allOf":[` + a + `],"not":` + b + `}`, `{"a":1}`, `{"b":"text"}`},
		"items":          {"", `{"items":{"items":` + a + `}}`, `[[{"a":1}]]`, `[[],[{"x":1}]]`},
		"contains":       {"", `{"contains":` + b + `}`, `[{"b":1}]`, `[{"b":1,"x":1}]`},
		"map":            {"", `{"additionalProperties":` + a + `}`, `{"any":{"a":1}}`, `{"any":{"x":1}}`},
		"patterns":       {"", `{"patternProperties":{"^x-":` + a + `}}`, `{"x-1":{"a":1}}`, `{"y":{"a":1}}`},
		"open, by case":  {"", `{"properties":{"a":{}},"additionalProperties":true}`, `{"x":{"y":1}}`, `{"A":1}`},
		"free-form":      {"", `{"properties":{"o":{"type":"object"}}}`, `{"o":{"x":{"y":1}}}`, `{"x":1}`},
		"tuple":          {draft7, `{"items":[` + a + `],"additionalItems":` + b + `}`, `[{"a":1},{"b":1}]`, `[{},{"a":1,"b":1}]`},
		"dependencies":   {draft7, `{"allOf":[` + a + `],"dependencies":{"a":` + b + `}}`, `{"a":1,"b":1}`, `{"b":1}`},
		"beside old ref": {draft7, `{"$ref":"#/definitions/a","properties":{"x":{"type":"string"}}}`, `{"a":1}`, `{"x":1}`},
		"prefixItems":    {draft2020, `{"prefixItems":[` + a + `],"items":` + b + `}`, `[{"a":1},{"b":1}]`, `[{"b":1}]`},
		"unevaluated":    {draft2020, `{"unevaluatedProperties":` + a + `}`, `{"any":{"a":1}}`, `{"any":{"x":1}}`},
	} {
		for _, draft := range []string{draft7, draft2020} {
			if c.only != "" && c.only != draft {
				continue
			}
			t.Run(name, func(t *testing.T) {
				get := tool(t, `{"$schema":"`+draft+`","definitions":{"a":`+a+`},"properties":{"v":`+c.schema+`}}`, "")
				want(t, get, `{"v":`+c.good+`}`, "")
				want(t, get, `{"v":`+c.bad+`}`, "undeclared field")
			})
		}
	}
}

func TestASchemaWithNoPropertiesTakesNoArguments(t *testing.T) {
	for _, schema := range []string{`{}`, `{"type":"object"}`, `{"type":"object","properties":{}}`} {
		want(t, tool(t, schema, ""), `{"x":1}`, "undeclared field")
		if err := tool(t, schema, "").Check(nil); err != nil {
			t.Error(err)
		}
	}
	want(t, tool(t, `{"additionalProperties":true}`, ""), `{"x":1}`, "")
}

func TestAnOverrideNarrowsAndNeverWidens(t *testing.T) {
	get := tool(t, `{"properties":{"owner":{"type":"string"},"q":{}}}`,
		`limits: {request: 40B}, schema: {required: [owner], properties: {owner: {const: acme}, x: {}}}`)
	want(t, get, `{"owner":"acme","q":1}`, "")
	want(t, get, `{"owner":"other"}`, "operator's schema")
	want(t, get, `{"owner":7}`, "pinned schema")
	want(t, get, `{"owner":"acme","x":1}`, "undeclared field")
	want(t, get, `{"owner":"acme","q":"`+strings.Repeat("a", 40)+`"}`, "arguments over the tool's limit")
}

func TestFriendlyNamesAreShownAndMappedBack(t *testing.T) {
	const schema = `{"properties":{"n":{},"q":{}},"required":["q"]}`
	get := tool(t, schema, `parameters: {query: q}`)
	if got := string(mcp.Append(nil, get.Parameters())); got != `{"properties":{"n":{},"query":{}},"required":["query"]}` {
		t.Errorf("the card shows %s", got)
	}
	if tools.PinOf(get.Definition) != get.Pin {
		t.Error("making a card changed the definition")
	}
	if args, err := get.RealNames(object(t, `{"query":1,"n":2}`)); err != nil || string(mcp.Append(nil, args)) != `{"n":2,"q":1}` {
		t.Errorf("got %v, %v", args, err)
	}
	if _, err := get.RealNames(object(t, `{"query":1,"q":2}`)); refusal.CodeOf(err) != refusal.ArgumentsInvalid {
		t.Errorf("both names at once: %v", err)
	}
	if tool(t, schema, `parameters: {"n": q}`).Usable() == nil {
		t.Error("a friendly name hides another parameter")
	}
	if err := tool(t, schema, `parameters: {"n": q, q: "n"}`).Usable(); err != nil {
		t.Errorf("swapped names: %v", err)
	}
}

func TestASchemaThatCannotBeCheckedRefusesEveryCall(t *testing.T) {
	file := filepath.Join(t.TempDir(), "schema.json")
	if err := os.WriteFile(file, []byte(`{}`), 0o600); err != nil {
		t.Fatal(err)
	}
	for schema, reason := range map[string]string{
		`{"$ref":"file://` + file + `"}`:                      "loads no other document",
		`{"$schema":"file://` + file + `"}`:                   "loads no other document",
		`{"$ref":"http://127.0.0.1:1/s"}`:                     "loads no other document",
		`{"type":"\u001b[2J"}`:                                "/type",
		`{"maximum":1e999999999}`:                             "exponent",
		`{"pattern":"(?!a)"}`:                                 "pattern",
		`{"$dynamicAnchor":"a","items":{"$dynamicRef":"#a"}}`: "not supported",
		`{"allOf":[` + strings.Repeat("{},", 10_000) + `{}]}`: "values",
		`{"allOf":[` + strings.Repeat(`{"pattern":"`+strings.Repeat("a{999}", 60)+`"},`, 9) + `{}]}`: "too large",
		`null`: "no inputSchema",
	} {
		get := tool(t, schema, "")
		if err := get.Usable(); err == nil || !strings.Contains(err.Error(), reason) {
			t.Errorf("%.80s: got %v, want %q", schema, err, reason)
		}
		want(t, get, `{}`, "unusable schema or override")
	}
	want(t, tool(t, `{"properties":{"v":{"pattern":"^\\u0041\\\\u0041$"}}}`, ""), `{"v":"A\\u0041"}`, "")
}

func TestHostileInputCostsBoundedWork(t *testing.T) {
	var doubling strings.Builder
	for i := range 14 {
		fmt.Fprintf(&doubling, `"d%d":{"anyOf":[%s{}]},`, i, strings.Repeat(fmt.Sprintf(`{"$ref":"#/$defs/d%d"},`, i+1), 9))
	}
	long := strings.Repeat("a", 500_000)
	for _, c := range []struct{ schema, good, bad, cause string }{
		{`{"$ref":"#/$defs/d0"}`, ``, `1`, "too costly to check"},
		{`{"$ref":"#/properties/v"}`, ``, `1`, "too costly to check"},
		{`{"allOf":[{"items":{"$ref":"#/properties/v"}},{"items":{"$ref":"#/properties/v"}}]}`, `[[[1]]]`,
			strings.Repeat("[", 50) + strings.Repeat("]", 50), "too costly to check"},
		{`{"pattern":"(a?){900}"}`, `"a"`, `"` + long + `"`, "too costly to check"},
		{`{"type":"integer","minimum":0}`, `1e300`, `1e999999999`, "number out of range"},
		{`{"multipleOf":3}`, `18446744073709551615`, strings.Repeat("9", 200), "number out of range"},
		{`{"pattern":"^a*$"}`, `"` + long + `"`, `"\u001b` + long + `"`, "pinned schema"},
		{`{"items":{"type":"number"}}`, `[` + strings.Repeat("1,", 20_000) + `1]`, `[` + strings.Repeat(`"",`, 20_000) + `1]`, "pinned schema"},
		{`{"properties":{"a":{}}}`, `{}`, `{"` + long + `":1}`, "undeclared field"},
	} {
		get := tool(t, `{"$defs":{`+doubling.String()+`"d14":false},"properties":{"v":`+c.schema+`}}`, "")
		want(t, get, `{"v":`+c.bad+`}`, c.cause)
		if c.good != "" {
			want(t, get, `{"v":`+c.good+`}`, "")
		}
	}
}

func TestANarrowedFieldCannotBeSentInAnotherCase(t *testing.T) {
	open := tool(t, `{"additionalProperties":true,"properties":{"options":{"type":"object"}}}`,
		"schema: {properties: {owner: {const: acme}, options: {properties: {force: false}}}}")
	want(t, open, `{"owner":"acme","other":1,"options":{"depth":1}}`, "")
	want(t, open, `{"Owner":"evil"}`, "undeclared field")
	want(t, open, `{"options":{"Force":true}}`, "undeclared field")
}
