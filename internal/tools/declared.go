package tools

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

// checkDeclared refuses a field, at any depth of a valid value, that none of
// the schemas that hold for it declares. Few servers close their schemas, and a
// field that nobody reviewed may still mean something to the server.
func (m *meter) checkDeclared(given []*jsonschema.Schema, value any, path []string) error {
	object, isObject := value.(map[string]any)
	array, isArray := value.([]any)
	if len(given) == 0 || !isObject && !isArray {
		return nil
	}
	var holding []*jsonschema.Schema
	for _, s := range given {
		holding = m.appendHolding(holding, s, value)
	}
	if !m.spend(len(holding) * (1 + len(object) + len(array)) / 4) {
		return tooCostly()
	}
	if isObject {
		return m.checkFields(holding, object, path)
	}
	var items []*jsonschema.Schema
	for i, item := range array {
		items = m.appendItems(items[:0], holding, i, item)
		if err := m.checkDeclared(items, item, append(path, strconv.Itoa(i))); err != nil {
			return err
		}
	}
	return nil
}

func (m *meter) appendItems(to, holding []*jsonschema.Schema, index int, item any) []*jsonschema.Schema {
	for _, s := range holding {
		to = appendSchemas(to, itemSchema(s, index))
		if s.Contains != nil && m.matches(s.Contains, item) {
			to = append(to, s.Contains)
		}
	}
	if len(to) == 0 {
		for _, s := range holding {
			to = appendSchemas(to, s.UnevaluatedItems)
		}
	}
	return to
}

func (m *meter) checkFields(holding []*jsonschema.Schema, object map[string]any, path []string) error {
	freeForm := len(path) > 0 && !slices.ContainsFunc(holding, namesFields)
	open := m.narrowing || freeForm || slices.ContainsFunc(holding, takesMoreFields)
	var fields []*jsonschema.Schema
	for name, value := range object {
		fields = fields[:0]
		for _, s := range holding {
			fields = appendNamed(fields, s, name)
		}
		if len(fields) == 0 {
			if !open || m.resemblesDeclared(holding, name) {
				return invalid("undeclared field", brief(fmt.Sprintf("at '/%s': the tool declares no field %q", strings.Join(path, "/"), name)))
			}
			for _, s := range holding {
				fields = appendSchemas(fields, s.AdditionalProperties, s.UnevaluatedProperties)
			}
		}
		if m.left < 0 {
			return tooCostly()
		}
		if err := m.checkDeclared(fields, value, append(path, name)); err != nil {
			return err
		}
	}
	return nil
}

// resemblesDeclared reports whether a server that ignores case would take name for a declared field, unchecked.
func (m *meter) resemblesDeclared(holding []*jsonschema.Schema, name string) bool {
	for _, s := range holding {
		m.spend(len(s.Properties) * (1 + len(name)/16) / 16)
		for declared := range s.Properties {
			if strings.EqualFold(declared, name) {
				return true
			}
		}
	}
	return false
}

func namesFields(s *jsonschema.Schema) bool { return len(s.Properties)+len(s.PatternProperties) > 0 }

func takesMoreFields(s *jsonschema.Schema) bool {
	return permits(s.AdditionalProperties) || permits(s.UnevaluatedProperties)
}

// permits reports whether a keyword is present and not false.
func permits(keyword any) bool {
	if s, _ := keyword.(*jsonschema.Schema); s != nil {
		return s.Bool == nil || *s.Bool
	}
	return keyword == true
}

// appendHolding appends s, and its subschemas that hold for this value. A branch that the value fails declares nothing.
func (m *meter) appendHolding(to []*jsonschema.Schema, s *jsonschema.Schema, value any) []*jsonschema.Schema {
	if s == nil || !m.spend(1) {
		return to
	}
	to = m.appendHolding(append(to, s), s.Ref, value)
	for _, part := range s.AllOf {
		to = m.appendHolding(to, part, value)
	}
	for _, branch := range slices.Concat(s.AnyOf, s.OneOf) {
		if m.matches(branch, value) {
			to = m.appendHolding(to, branch, value)
		}
	}
	if s.If != nil {
		branch := s.Else
		if m.matches(s.If, value) {
			branch = s.Then
		}
		to = m.appendHolding(to, branch, value)
	}
	if object, _ := value.(map[string]any); len(s.Dependencies)+len(s.DependentSchemas) > 0 {
		for name := range object {
			for _, dependent := range appendSchemas(nil, s.Dependencies[name], s.DependentSchemas[name]) {
				to = m.appendHolding(to, dependent, value)
			}
		}
	}
	return to
}

func (m *meter) matches(s *jsonschema.Schema, value any) bool {
	return m.affords(s, value) && s.Validate(value) == nil
}
