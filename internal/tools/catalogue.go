package tools

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/postern-proxy/postern/internal/mcp"
	"github.com/postern-proxy/postern/rules"
)

// Catalogue is the tools that an agent may use on one route. It never changes.
type Catalogue struct {
	tools        []*Tool
	byName       map[string]*Tool
	instructions string
}

// Catalogue returns the pinned tools that a gated route allows, with its overrides applied.
func (l *Lock) Catalogue(route *rules.Route) (*Catalogue, error) {
	if route.MCP() == nil {
		return nil, fmt.Errorf("route %q has no mcp key", route.Name())
	}
	pins := l.servers[route.Name()]
	c := &Catalogue{byName: map[string]*Tool{}, instructions: pins.Instructions}
	for _, name := range slices.Sorted(maps.Keys(pins.Tools)) {
		if route.MCP().Allows(name) {
			c.byName[name] = NewTool(route, pins.Tools[name])
			c.tools = append(c.tools, c.byName[name])
		}
	}
	return c, nil
}

// Tools returns every tool, ordered by name. Do not change the slice.
func (c *Catalogue) Tools() []*Tool { return c.tools }

// Tool returns the tool with this real name, or nil.
func (c *Catalogue) Tool(name string) *Tool { return c.byName[name] }

// Instructions returns a server's instructions if they are the pinned ones, and otherwise "".
func (c *Catalogue) Instructions(offered string) string {
	if offered != c.instructions {
		return ""
	}
	return offered
}

// Tool is a definition under a route's rules. Do not change one.
type Tool struct {
	Name  string
	Pin   Pin
	Class rules.Risk
	// Definition holds the pinned fields only.
	Definition mcp.Object
	Size       int // of Definition, as JSON
	Limits     rules.Limits
	Rule       rules.ToolRule

	schemas func() (schemas, error)
}

// NewTool applies a gated route's rules to a definition, pinned or not.
func NewTool(route *rules.Route, definition mcp.Object) *Tool {
	t := &Tool{Name: definition.Text("name"), Pin: PinOf(definition), Definition: Pinned(definition), Limits: route.Limits()}
	if rule, ok := route.MCP().Overrides[t.Name]; ok {
		t.Rule, t.Limits = rule, rule.Limits
	}
	t.Size = len(mcp.Append(nil, t.Definition))
	t.Class = cmp.Or(t.Rule.Class, Classify(definition))
	t.schemas = sync.OnceValues(t.compile)
	return t
}

// Parameters returns the input schema as a card shows it, with the route's friendly names.
func (t *Tool) Parameters() mcp.Object {
	schema := t.Definition.Object("inputSchema")
	if len(t.Rule.Parameters) == 0 || schema.Object("properties") == nil {
		return schema
	}
	schema = maps.Clone(schema)
	properties := map[string]any{}
	for name, property := range schema.Object("properties") {
		properties[t.friendlyName(name)] = property
	}
	schema["properties"] = properties
	if required, ok := schema["required"].([]any); ok {
		required = slices.Clone(required)
		for i, item := range required {
			if name, ok := item.(string); ok {
				required[i] = t.friendlyName(name)
			}
		}
		schema["required"] = required
	}
	return schema
}

func (t *Tool) friendlyName(own string) string {
	for friendly, name := range t.Rule.Parameters {
		if name == own {
			return friendly
		}
	}
	return own
}

// RealNames returns the arguments under the names that the server knows.
func (t *Tool) RealNames(args mcp.Object) (mcp.Object, error) {
	if len(t.Rule.Parameters) == 0 {
		return args, nil
	}
	renamed := make(mcp.Object, len(args))
	for name, value := range args {
		own := cmp.Or(t.Rule.Parameters[name], name)
		if _, repeated := renamed[own]; repeated {
			return nil, invalid("a parameter under two names", fmt.Sprintf("%q and %q are the same parameter", t.friendlyName(own), own))
		}
		renamed[own] = value
	}
	return renamed, nil
}

// checkNames refuses a friendly name that would hide another parameter.
func (t *Tool) checkNames() error {
	properties := t.Definition.Object("inputSchema").Object("properties")
	for friendly, own := range t.Rule.Parameters {
		if _, taken := properties[friendly]; taken && friendly != own && t.friendlyName(friendly) == friendly {
			return fmt.Errorf("the override's parameters: the tool has its own %q", friendly)
		}
	}
	return nil
}
