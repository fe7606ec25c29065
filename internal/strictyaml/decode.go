// Package strictyaml reads a YAML file into a struct so that a slip is an
// error with its line, never a default that widens a policy.
//
// Fields are tagged `yaml:"key,option"`. The option "filled" refuses a key that is
// present but empty, "path" does so too and resolves a string against the file's
// folder, and "switch" sets a pointer even for an empty key. A single value is accepted
// for a list. A field of type Line receives the line on which its struct starts.
package strictyaml

import (
	"encoding"
	"errors"
	"fmt"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
	"go.yaml.in/yaml/v3"
)

// maxValues bounds what aliases can expand to.
const maxValues = 2_000_000

// Line is a line of the file, from 1.
type Line int

// Errorf returns an error that names the line.
func (l Line) Errorf(format string, args ...any) error {
	if l == 0 {
		return fmt.Errorf(format, args...)
	}
	return fmt.Errorf("line %d: %w", l, fmt.Errorf(format, args...))
}

// Decode fills the struct that into points to. Relative paths are resolved against dir.
func Decode[T any](data []byte, dir string, into *T) (Document, error) {
	root, err := parse(data)
	if err != nil {
		return Document{}, err
	}
	d := decoder{dir: dir}
	return Document{root}, d.value(root, reflect.ValueOf(into).Elem(), field{key: "the file"})
}

type decoder struct {
	dir    string
	values int
}

// field is a key and its tag's option.
type field struct{ key, option string }

func (d *decoder) value(n *yaml.Node, v reflect.Value, f field) error {
	line := Line(n.Line)
	if d.values++; d.values > maxValues {
		return line.Errorf("the file expands to more than %d values", maxValues)
	}
	n = resolve(n)
	if n.Style&yaml.TaggedStyle != 0 && !strings.HasPrefix(n.Tag, "!!") {
		return line.Errorf("%s: the tag %q has no meaning here; nothing is included, expanded or negated", f.key, n.Tag)
	}
	if isEmpty(n) && (f.option == "filled" || f.option == "path") {
		return line.Errorf("%s is empty: give it a value or remove the key", f.key)
	}
	// A bare key turns its feature on: taking it for absent would widen the policy.
	if v.Kind() == reflect.Pointer && (n.Tag != "!!null" || f.option == "switch") {
		v.Set(reflect.New(v.Type().Elem()))
		v = v.Elem()
	}
	if n.Tag == "!!null" {
		return nil
	}
	if into, ok := v.Addr().Interface().(*JSON); ok {
		return into.decode(n, f)
	}
	// A struct that has keys may also have a short form.
	long := n.Kind == yaml.MappingNode && v.Kind() == reflect.Struct && shapeOf(v.Type()).keys != nil
	if _, ok := v.Addr().Interface().(encoding.TextUnmarshaler); ok && !long {
		return d.scalar(n, v, f)
	}
	switch v.Kind() {
	case reflect.Struct:
		return d.structure(n, v, f)
	case reflect.Map:
		return d.mapping(n, v, f)
	case reflect.Slice:
		return d.list(n, v, f)
	default:
		return d.scalar(n, v, f)
	}
}

func (d *decoder) scalar(n *yaml.Node, v reflect.Value, f field) error {
	line := Line(n.Line)
	if n.Kind != yaml.ScalarNode {
		return line.Errorf("%s takes a single value, not %s", f.key, describe(n))
	}
	text := strings.TrimSpace(n.Value)
	var err error
	switch into := v.Addr().Interface().(type) {
	case encoding.TextUnmarshaler:
		err = into.UnmarshalText([]byte(text))
	case *string:
		*into = text
		if f.option == "path" {
			*into, err = d.path(text)
		}
	default:
		if n.Decode(into) != nil {
			err = fmt.Errorf("expected a value of type %s", v.Kind())
		}
	}
	if err != nil {
		return line.Errorf("%s %q: %w", f.key, n.Value, err)
	}
	return nil
}

func (d *decoder) path(text string) (string, error) {
	switch {
	case strings.IndexAny(text, "~$") == 0 || strings.Contains(text, "${"):
		return "", errors.New("~ and variables are not expanded: write the path in full")
	case filepath.IsAbs(text):
		return filepath.Clean(text), nil
	}
	return filepath.Join(d.dir, text), nil
}

func (d *decoder) list(n *yaml.Node, v reflect.Value, f field) error {
	items := n.Content
	if n.Kind != yaml.SequenceNode {
		items = []*yaml.Node{n}
	}
	v.Set(reflect.MakeSlice(v.Type(), len(items), len(items)))
	for i, item := range items {
		if resolve(item).Tag == "!!null" {
			return Line(item.Line).Errorf("%s has an empty item", f.key)
		}
		if err := d.value(item, v.Index(i), f); err != nil {
			return err
		}
	}
	return nil
}

func (d *decoder) mapping(n *yaml.Node, v reflect.Value, f field) error {
	v.Set(reflect.MakeMap(v.Type()))
	return d.pairs(n, f, func(key, value *yaml.Node) error {
		k, e := reflect.New(v.Type().Key()).Elem(), reflect.New(v.Type().Elem()).Elem()
		if err := d.scalar(key, k, f); err != nil {
			return err
		}
		if v.MapIndex(k).IsValid() {
			return Line(key.Line).Errorf("key %q is repeated in another spelling", key.Value)
		}
		if err := d.value(value, e, field{key.Value, "filled"}); err != nil {
			return err
		}
		v.SetMapIndex(k, e)
		return nil
	})
}

func (d *decoder) structure(n *yaml.Node, v reflect.Value, f field) error {
	shape := shapeOf(v.Type())
	if shape.line != nil {
		v.FieldByIndex(shape.line).SetInt(int64(n.Line))
	}
	return d.pairs(n, f, func(key, value *yaml.Node) error {
		member, ok := shape.members[key.Value]
		if !ok {
			return Line(key.Line).Errorf("unknown key %q in %s; %s", key.Value, f.key, Suggest(key.Value, shape.keys))
		}
		return d.value(value, v.FieldByIndex(member.index), member.field)
	})
}

// pairs visits a mapping's own keys, then those that a "<<" key merges in, each with all that it merges in turn.
func (d *decoder) pairs(n *yaml.Node, f field, visit func(key, value *yaml.Node) error) error {
	seen := map[string]int{}
	for stack := []*yaml.Node{n}; len(stack) > 0; {
		top := len(stack) - 1
		m := resolve(stack[top])
		stack = stack[:top]
		if m.Kind != yaml.MappingNode {
			return Line(m.Line).Errorf("%s takes keys with values (key: value), not %s", f.key, describe(m))
		}
		if d.values += len(m.Content); d.values > maxValues {
			return Line(m.Line).Errorf("the file expands to more than %d values", maxValues)
		}
		for i := 0; i < len(m.Content); i += 2 {
			key, value := m.Content[i], m.Content[i+1]
			first, repeated := seen[key.Value]
			switch {
			case repeated && m == n:
				return Line(key.Line).Errorf("key %q is repeated (see line %d)", key.Value, first)
			case key.Tag == "!!merge" && value.Kind == yaml.SequenceNode:
				stack = append(stack, value.Content...)
			case key.Tag == "!!merge":
				stack = append(stack, value)
			case !repeated:
				seen[key.Value] = key.Line
				if err := visit(key, value); err != nil {
					return err
				}
			}
		}
		d.values += len(stack) - top
		slices.Reverse(stack[top:])
	}
	return nil
}

// Suggest names the choice that a mistyped word most likely meant, or lists them all.
func Suggest(word string, choices []string) string {
	const longestWord, mostListed = 64, 24
	word = strings.ToLower(word[:min(len(word), longestWord)])
	best, distance := "", len(word)/3+2
	for _, choice := range choices {
		if d := levenshtein.ComputeDistance(word, choice); d < distance {
			best, distance = choice, d
		}
	}
	if best != "" {
		return fmt.Sprintf("did you mean %q?", best)
	}
	return "expected one of: " + strings.Join(choices[:min(len(choices), mostListed)], ", ")
}

func resolve(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

func isEmpty(n *yaml.Node) bool {
	return n.Tag == "!!null" || len(n.Content) == 0 && strings.TrimSpace(n.Value) == ""
}

func describe(n *yaml.Node) string {
	switch n.Kind {
	case yaml.SequenceNode:
		return "a list"
	case yaml.MappingNode:
		return "keys with values"
	default:
		return fmt.Sprintf("%.80q", n.Value)
	}
}
