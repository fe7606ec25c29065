package tools

import (
	"github.com/santhosh-tekuri/jsonschema/v6"
)

const (
	maxSteps     = 250_000 // for one call's arguments; a step is about one value against one schema
	bytesPerStep = 256
	maxInPlace   = 32 // schemas within schemas on one value, which also ends a loop of references
)

// A meter bounds validation, which the library cannot interrupt, by walking
// ahead of it. A few nested anyOf are enough to take exponential time.
type meter struct {
	left, nesting int
	// narrowing is set for the operator's schema, which need not declare every field.
	narrowing bool
}

func (m *meter) spend(steps int) bool {
	m.left -= steps
	return m.left >= 0
}

// affords charges for the most work that validating value against s could take. A nil s is free.
func (m *meter) affords(s *jsonschema.Schema, value any) bool { return m.walk(s, value, 0) }

func (m *meter) walk(s *jsonschema.Schema, value any, depth int) bool {
	if s == nil {
		return true
	}
	if depth > maxInPlace {
		m.left = -1
	}
	m.nesting++
	defer func() { m.nesting-- }()
	if !m.spend(keywordCost(s, value) + m.nesting/8) { // each fault keeps a copy of its path
		return false
	}
	for _, sub := range inPlace(s) {
		if !m.walk(sub, value, depth+1) {
			return false
		}
	}
	switch value := value.(type) {
	case map[string]any:
		return m.walkFields(s, value)
	case []any:
		for i, item := range value {
			if !m.affords(itemSchema(s, i), item) || !m.affords(s.Contains, item) || !m.affords(s.UnevaluatedItems, item) {
				return false
			}
		}
	}
	return true
}

func (m *meter) walkFields(s *jsonschema.Schema, object map[string]any) bool {
	for name, value := range object {
		cost := 1 + len(name)/bytesPerStep
		for expression := range s.PatternProperties {
			cost += matchCost(expression, name)
		}
		if !m.spend(cost) || s.PropertyNames != nil && !m.affords(s.PropertyNames, name) {
			return false
		}
		fields := appendNamed(make([]*jsonschema.Schema, 0, 2), s, name)
		if len(fields) == 0 {
			fields = appendSchemas(fields, s.AdditionalProperties, s.UnevaluatedProperties)
		}
		for _, field := range fields {
			if !m.affords(field, value) {
				return false
			}
		}
	}
	return true
}

// keywordCost is the work that s does on a value without its subschemas.
func keywordCost(s *jsonschema.Schema, value any) int {
	cost := 1
	if s.Const != nil {
		cost += sizeOf(*s.Const)
	}
	if s.Enum != nil {
		cost += sizeOf(s.Enum.Values)
	}
	switch value := value.(type) {
	case string:
		cost += len(value)/bytesPerStep + matchCost(s.Pattern, value)
		if s.Format != nil {
			cost += len(value) / 16
		}
	case []any:
		cost += len(value) / 16
		if s.UniqueItems {
			cost += sizeOf(value) * (1 + len(value)/32) // items can be made to share a hash
		}
	case map[string]any:
		cost += len(s.Required)
		for _, dependency := range s.Dependencies {
			names, _ := dependency.([]string)
			cost += 1 + len(names)
		}
		for _, names := range s.DependentRequired {
			cost += 1 + len(names)
		}
	}
	return cost
}

func matchCost(expression jsonschema.Regexp, text string) int {
	p, ok := expression.(pattern)
	if !ok {
		return 0
	}
	return 1 + p.size*len(text)/bytesPerStep
}

// sizeOf counts the values in a JSON value, and long text as several.
func sizeOf(value any) int {
	size := 1
	switch value := value.(type) {
	case string:
		size += len(value) / bytesPerStep
	case []any:
		for _, item := range value {
			size += sizeOf(item)
		}
	case map[string]any:
		for name, item := range value {
			size += len(name)/bytesPerStep + sizeOf(item)
		}
	}
	return size
}
