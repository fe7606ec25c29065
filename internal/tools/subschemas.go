package tools

import (
	"errors"
	"maps"
	"slices"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

// appendSchemas appends those that are schemas. The library holds some as nil, a bool or a list of names.
func appendSchemas(to []*jsonschema.Schema, candidates ...any) []*jsonschema.Schema {
	for _, candidate := range candidates {
		if s, _ := candidate.(*jsonschema.Schema); s != nil {
			to = append(to, s)
		}
	}
	return to
}

// inPlace returns every subschema that might be applied to the same value as s.
func inPlace(s *jsonschema.Schema) []*jsonschema.Schema {
	found := appendSchemas(slices.Concat(s.AllOf, s.AnyOf, s.OneOf), s.Ref, s.Not, s.If, s.Then, s.Else)
	for _, dependency := range s.Dependencies {
		found = appendSchemas(found, dependency)
	}
	for _, dependency := range s.DependentSchemas {
		found = append(found, dependency)
	}
	return found
}

// appendNamed appends the schemas that s gives a field by its name or by a pattern.
func appendNamed(to []*jsonschema.Schema, s *jsonschema.Schema, name string) []*jsonschema.Schema {
	to = appendSchemas(to, s.Properties[name])
	for expression, field := range s.PatternProperties {
		if expression.MatchString(name) {
			to = append(to, field)
		}
	}
	return to
}

// itemSchema returns the schema that s gives an array's item, or nil.
func itemSchema(s *jsonschema.Schema, index int) *jsonschema.Schema {
	prefix, rest := s.PrefixItems, s.Items2020
	switch items := s.Items.(type) {
	case *jsonschema.Schema:
		rest = items
	case []*jsonschema.Schema:
		prefix = items
		rest, _ = s.AdditionalItems.(*jsonschema.Schema)
	}
	if index < len(prefix) {
		return prefix[index]
	}
	return rest
}

// checkReferences refuses references whose target depends on the way there, as no meter could follow them.
func checkReferences(root *jsonschema.Schema) error {
	seen := map[*jsonschema.Schema]bool{}
	for queue := []*jsonschema.Schema{root}; len(queue) > 0; queue = queue[1:] {
		s := queue[0]
		if seen[s] {
			continue
		}
		seen[s] = true
		if s.DynamicRef != nil || s.RecursiveRef != nil {
			return errors.New("$dynamicRef and $recursiveRef are not supported")
		}
		tuple, _ := s.Items.([]*jsonschema.Schema)
		queue = append(queue, slices.Concat(inPlace(s), tuple, s.PrefixItems)...)
		queue = slices.AppendSeq(slices.AppendSeq(queue, maps.Values(s.Properties)), maps.Values(s.PatternProperties))
		queue = appendSchemas(queue, s.AdditionalProperties, s.UnevaluatedProperties, s.PropertyNames,
			s.Items, s.Items2020, s.AdditionalItems, s.UnevaluatedItems, s.Contains)
	}
	return nil
}
