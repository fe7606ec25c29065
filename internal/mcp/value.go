// Package mcp reads and writes the Model Context Protocol's wire formats: JSON-RPC messages, event
// streams and the headers that mirror a message.
//
// Parse once and send only what Append writes. The parsers refuse whatever two JSON readers could
// understand differently, so the far side acts on the message that was checked.
package mcp

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/go-json-experiment/json/jsontext"
)

// Object is a JSON object as a schema validator takes it. Its values are map[string]any, []any,
// json.Number, string, bool or nil.
type Object map[string]any

// Object returns the object at key, or nil if there is none.
func (o Object) Object(key string) Object {
	switch v := o[key].(type) {
	case map[string]any:
		return v
	case Object:
		return v
	}
	return nil
}

// Text returns the string at key, or "" if there is none.
func (o Object) Text(key string) string {
	text, _ := o[key].(string)
	return text
}

// Append writes v as canonical JSON: sorted keys, no spaces and the fewest escapes. Besides the
// values of an Object it takes Object, []Object, []string, int and json.RawMessage, which is copied
// unchecked. No input can produce another type, so one is a bug and panics.
func Append(dst []byte, v any) []byte {
	switch v := v.(type) {
	case nil:
		return append(dst, "null"...)
	case bool:
		return strconv.AppendBool(dst, v)
	case string:
		return appendText(dst, v)
	case json.Number:
		return append(dst, v...)
	case int:
		return strconv.AppendInt(dst, int64(v), 10)
	case json.RawMessage:
		return append(dst, v...)
	case map[string]any:
		return appendObject(dst, v)
	case Object:
		return appendObject(dst, v)
	case []any:
		return appendArray(dst, v)
	case []Object:
		return appendArray(dst, v)
	case []string:
		return appendArray(dst, v)
	}
	panic(fmt.Sprintf("mcp: %T is not a JSON value", v))
}

func appendText(dst []byte, text string) []byte {
	dst, _ = jsontext.AppendQuote(dst, text) // The only error is bad UTF-8, which it has replaced.
	return dst
}

func appendObject(dst []byte, object Object) []byte {
	var few [8]string
	keys := slices.AppendSeq(few[:0], maps.Keys(object))
	slices.Sort(keys)
	dst = append(dst, '{')
	for i, key := range keys {
		if i > 0 {
			dst = append(dst, ',')
		}
		dst = append(appendText(dst, key), ':')
		dst = Append(dst, object[key])
	}
	return append(dst, '}')
}

func appendArray[T any](dst []byte, items []T) []byte {
	dst = append(dst, '[')
	for i, item := range items {
		if i > 0 {
			dst = append(dst, ',')
		}
		dst = Append(dst, item)
	}
	return append(dst, ']')
}
