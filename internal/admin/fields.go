package admin

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
)

const (
	maxFields   = 64
	maxDepth    = 8
	maxNameSize = 512
)

var (
	errUnwieldy = errors.New("too much to show field by field")
	plainName   = regexp.MustCompile(`^[A-Za-z_][\w-]*$`)
)

// field is one value in a call's arguments. The page shows both ends of each, so a long one cannot bury the next.
type field struct {
	// Name is a path, such as edits[0].oldText.
	Name shown `json:"name"`
	// Text is a string's content, or else JSON.
	Text     shown `json:"text"`
	IsString bool  `json:"isString"`
}

// fieldsOf takes arguments apart as far as is readable, and leaves nothing out.
func fieldsOf(arguments []byte) []field {
	for _, depth := range []int{maxDepth, 1} {
		f := flattener{in: jsontext.NewDecoder(bytes.NewBuffer(arguments))}
		if f.value("", depth) == nil {
			return f.fields
		}
	}
	return []field{{Text: show(string(arguments))}}
}

type flattener struct {
	in     *jsontext.Decoder
	fields []field
}

func (f *flattener) value(path string, depth int) error {
	if len(f.fields) >= maxFields || len(path) > maxNameSize {
		return errUnwieldy
	}
	switch kind := f.in.PeekKind(); {
	case kind == '"':
		token, err := f.in.ReadToken()
		f.fields = append(f.fields, field{Name: show(path), Text: showLines(token.String()), IsString: true})
		return err
	case depth > 0 && kind == '{':
		return f.members(path, depth, "{}")
	case depth > 0 && kind == '[':
		return f.members(path, depth, "[]")
	default:
		raw, err := f.in.ReadValue()
		f.fields = append(f.fields, field{Name: show(path), Text: show(string(raw))})
		return err
	}
}

func (f *flattener) members(path string, depth int, brackets string) error {
	if _, err := f.in.ReadToken(); err != nil {
		return err
	}
	count := 0
	for ; f.in.PeekKind() != jsontext.Kind(brackets[1]); count++ {
		inner := fmt.Sprintf("%s[%d]", path, count)
		if brackets == "{}" {
			name, err := f.in.ReadToken()
			if err != nil {
				return err
			}
			inner = memberPath(path, name.String())
		}
		if err := f.value(inner, depth-1); err != nil {
			return err
		}
	}
	if count == 0 {
		f.fields = append(f.fields, field{Name: show(path), Text: shown(brackets)})
	}
	_, err := f.in.ReadToken()
	return err
}

// memberPath quotes a name that could pass for a path, or for another name.
func memberPath(path, name string) string {
	if !plainName.MatchString(name) {
		name = strconv.QuoteToASCII(name)
	}
	return strings.TrimPrefix(path+"."+name, ".")
}
