package tools

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"regexp/syntax"
	"slices"
	"strconv"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

const (
	maxSchemaSize  = 10_000 // as sizeOf counts; compiling takes quadratic time
	maxPatternText = 4096
	maxPatternSize = 200_000 // instructions, for all of a schema's patterns
	maxNumberText  = 100
	maxExponent    = 400 // past any float64
	schemaURL      = "postern:///schema"
)

// schemas are what a tool's arguments must satisfy. The operator's narrow may be nil.
type schemas struct{ own, narrow *jsonschema.Schema }

// Usable returns the reason, safe to show, why no call to the tool could be checked, or nil.
func (t *Tool) Usable() error {
	_, err := t.schemas()
	return err
}

func (t *Tool) compile() (s schemas, err error) {
	own := t.Definition.Object("inputSchema")
	if own == nil {
		return s, errors.New("it has no inputSchema")
	}
	if s.own, err = compileSchema(map[string]any(own)); err != nil {
		return s, fmt.Errorf("its inputSchema: %w", err)
	}
	if len(t.Rule.Schema) > 0 {
		narrow, err := jsonschema.UnmarshalJSON(bytes.NewReader(t.Rule.Schema))
		if err == nil {
			s.narrow, err = compileSchema(narrow)
		}
		if err == nil {
			err = s.checkNarrowing()
		}
		if err != nil {
			return s, fmt.Errorf("the override's schema: %w", err)
		}
	}
	return s, t.checkNames()
}

// checkNarrowing finds the plain ways in which the operator's schema and the tool's leave no call possible.
func (s schemas) checkNarrowing() error {
	if !permits(s.narrow) || s.narrow.Types != nil && !slices.Contains(s.narrow.Types.ToStrings(), "object") {
		return errors.New("it accepts no object, and arguments are one")
	}
	for _, name := range s.narrow.Required {
		if neverDeclares(s.own, name) {
			return fmt.Errorf("it requires %+q, which is not the real name of a parameter", name)
		}
	}
	return nil
}

// neverDeclares is false wherever the answer could depend on a subschema.
func neverDeclares(s *jsonschema.Schema, name string) bool {
	composed := s.Ref != nil || s.If != nil || len(s.AllOf)+len(s.AnyOf)+len(s.OneOf)+len(s.Dependencies)+len(s.DependentSchemas) > 0
	return !composed && !takesMoreFields(s) && len(appendNamed(nil, s, name)) == 0
}

// StrayFields returns the fields that the operator's schema describes and no call can hold.
func (t *Tool) StrayFields() (names []string) {
	if s, err := t.schemas(); err == nil && s.narrow != nil {
		for name := range s.narrow.Properties {
			if neverDeclares(s.own, name) {
				names = append(names, name)
			}
		}
	}
	return names
}

func compileSchema(document any) (*jsonschema.Schema, error) {
	if sizeOf(document) > maxSchemaSize {
		return nil, fmt.Errorf("it holds more than %d values", maxSchemaSize)
	}
	if err := checkNumbers(document); err != nil {
		return nil, err
	}
	compiler := jsonschema.NewCompiler()
	compiler.DefaultDraft(jsonschema.Draft2020)
	compiler.UseLoader(nil) // the default reads files
	compiler.UseRegexpEngine(patternEngine())
	if err := compiler.AddResource(schemaURL, document); err != nil {
		return nil, err
	}
	schema, err := compiler.Compile(schemaURL)
	if malformed, ok := errors.AsType[*jsonschema.SchemaValidationError](err); ok {
		return nil, errors.New(faults(malformed.Err))
	}
	if outside, ok := errors.AsType[*jsonschema.LoadURLError](err); ok {
		return nil, fmt.Errorf("it refers to %s, and Postern loads no other document", brief(outside.URL))
	}
	if err != nil {
		return nil, errors.New(brief(err.Error()))
	}
	return schema, checkReferences(schema)
}

// checkNumbers refuses a number that exact arithmetic would take long over.
func checkNumbers(value any) error {
	switch value := value.(type) {
	case json.Number:
		if !modest(string(value)) {
			return fmt.Errorf("a number may have %d characters and an exponent up to %d", maxNumberText, maxExponent)
		}
	case []any:
		for _, item := range value {
			if err := checkNumbers(item); err != nil {
				return err
			}
		}
	case map[string]any:
		for _, item := range value {
			if err := checkNumbers(item); err != nil {
				return err
			}
		}
	}
	return nil
}

func modest(number string) bool {
	at := strings.IndexAny(number, "eE")
	if at < 0 || len(number) > maxNumberText {
		return len(number) <= maxNumberText
	}
	exponent, err := strconv.Atoi(number[at+1:])
	return err == nil && -maxExponent <= exponent && exponent <= maxExponent
}

// pattern is a regular expression that takes at most size steps for each byte.
type pattern struct {
	*regexp.Regexp
	size int
}

// escapes matches each backslash escape, so that an escaped backslash before a u is left alone.
var escapes = regexp.MustCompile(`\\(u[[:xdigit:]]{4}|.)`)

// patternEngine compiles the patterns of one schema, up to a total size.
func patternEngine() jsonschema.RegexpEngine {
	left := maxPatternSize
	return func(text string) (jsonschema.Regexp, error) {
		if len(text) > maxPatternText || left < 0 {
			return nil, errors.New("the patterns are too large")
		}
		text = escapes.ReplaceAllStringFunc(text, func(escape string) string {
			if len(escape) == len(`\u0000`) {
				return `\x{` + escape[2:] + `}`
			}
			return escape
		})
		tree, err := syntax.Parse(text, syntax.Perl)
		if err != nil {
			return nil, err
		}
		program, err := syntax.Compile(tree.Simplify())
		if err != nil {
			return nil, err
		}
		left -= len(program.Inst)
		compiled, err := regexp.Compile(text)
		return pattern{compiled, len(program.Inst)}, err
	}
}
