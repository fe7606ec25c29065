package rules

import (
	"cmp"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/postern-proxy/postern/internal/strictyaml"
)

// Expose says how a gated server's tools are shown to the agent.
type Expose string

// The ways to expose tools.
const (
	Handles Expose = "handles" // three fixed tools, and a handle for each real one
	Names   Expose = "names"   // the real names
)

// UnmarshalText accepts either, in any case.
func (e *Expose) UnmarshalText(text []byte) error { return oneOf(e, text, Handles, Names) }

// Risk is a tool's class. Reads alone run unattended.
type Risk string

// The classes.
const (
	Read            Risk = "read"
	ReversibleWrite Risk = "reversible_write"
	Publish         Risk = "publish"
	Financial       Risk = "financial"
	Destructive     Risk = "destructive"
	Unknown         Risk = "unknown"
)

// UnmarshalText accepts a class in any case.
func (r *Risk) UnmarshalText(text []byte) error {
	return oneOf(r, text, Read, ReversibleWrite, Publish, Financial, Destructive, Unknown)
}

// MCP is the policy of a gated server. Do not change one.
type MCP struct {
	Expose Expose
	// Recheck is how long a listing of the server's tools may serve reads. Zero lists before every call.
	Recheck time.Duration
	// Each of these is closed until the config opens it.
	Resources, Prompts, Sampling, Roots bool
	// Overrides holds the operator's settings for single tools, by their real names.
	Overrides map[string]ToolRule

	tools []string
	query string
}

// ToolRule is what an operator says about one tool.
type ToolRule struct {
	// Class, if set, replaces the class that the tool's name and annotations give.
	Class Risk
	// Parameters maps the names that the agent sees to the tool's own.
	Parameters map[string]string
	// Schema, if set, must hold for the arguments as well as the tool's own.
	Schema json.RawMessage
	// Limits are the route's, but for what the rule replaces.
	Limits Limits
	// StateFrom, if its Tool is set, gives an approval its preview and its precondition.
	StateFrom StateSource
}

// Allows reports whether the route's tools list a name.
func (m *MCP) Allows(tool string) bool {
	return slices.ContainsFunc(m.tools, func(pattern string) bool { return matchText(pattern, tool) })
}

type mcpConfig struct {
	strictyaml.Line
	Expose    Expose                    `yaml:"expose"`
	Tools     []string                  `yaml:"tools,filled"`
	Recheck   duration                  `yaml:"recheck"`
	Resources bool                      `yaml:"resources"`
	Prompts   bool                      `yaml:"prompts"`
	Sampling  bool                      `yaml:"sampling"`
	Roots     bool                      `yaml:"roots"`
	Query     string                    `yaml:"query"`
	Overrides map[string]toolRuleConfig `yaml:"overrides"`
}

type toolRuleConfig struct {
	strictyaml.Line
	Class      Risk              `yaml:"class"`
	Parameters map[string]string `yaml:"parameters"`
	Schema     strictyaml.JSON   `yaml:"schema,filled"`
	Limits     limitsConfig      `yaml:"limits"`
	StateFrom  StateSource       `yaml:"state_from,filled"`
}

func (c *mcpConfig) compile(limits limitsConfig) (*MCP, error) {
	m := &MCP{
		Expose: cmp.Or(c.Expose, Handles), Recheck: time.Duration(c.Recheck), Overrides: map[string]ToolRule{},
		Resources: c.Resources, Prompts: c.Prompts, Sampling: c.Sampling, Roots: c.Roots,
		tools: c.Tools, query: strings.TrimPrefix(c.Query, "?"),
	}
	if m.tools == nil {
		m.tools = []string{"*"}
	}
	if strings.ContainsAny(m.query, " #") || !isPrintableASCII(m.query) {
		return nil, c.Errorf("query %q: write it percent-encoded", m.query)
	}
	for name, rule := range c.Overrides {
		if len(distinct(slices.Collect(maps.Values(rule.Parameters)))) != len(rule.Parameters) {
			return nil, rule.Errorf("%q: two parameters stand for the same one", name)
		}
		if rule.Limits.Quota != (Quota{}) {
			return nil, rule.Errorf("%q: rate and concurrency belong to the route, not to one tool", name)
		}
		m.Overrides[name] = ToolRule{
			Class: rule.Class, Parameters: rule.Parameters, Schema: json.RawMessage(rule.Schema), Limits: rule.Limits.over(limits).compile(),
			StateFrom: rule.StateFrom,
		}
	}
	return m, nil
}

func oneOf[T ~string](into *T, text []byte, choices ...T) error {
	if *into = T(strings.ToLower(string(text))); !slices.Contains(choices, *into) {
		return errors.New("expected one of: " + strings.Join(texts(choices), ", "))
	}
	return nil
}
