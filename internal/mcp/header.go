package mcp

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net/http"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpguts"
)

const (
	versionHeader = "Mcp-Protocol-Version"
	methodHeader  = "Mcp-Method"
	nameHeader    = "Mcp-Name"
	paramPrefix   = "Mcp-Param-"

	// mirroredSince is the first revision whose headers mirror the body. Revisions sort as text.
	mirroredSince = "2026-07-28"
	versionKey    = "io.modelcontextprotocol/protocolVersion"

	wrapStart, wrapEnd = "=?base64?", "?="
	maxSafeInteger     = 1<<53 - 1
)

func mirrored(h http.Header) bool { return h.Get(versionHeader) >= mirroredSince }

// CheckHeaders refuses a protocol version, Mcp-Method or Mcp-Name that disagrees with m, in any
// revision, and a request that lacks one that its revision needs.
func CheckHeaders(h http.Header, m *Message) error {
	if len(h[versionHeader]) > 1 {
		return errors.New("the " + versionHeader + " header is repeated")
	}
	if version, stated := m.Params.Object("_meta")[versionKey]; stated && version != h.Get(versionHeader) {
		return errors.New("the " + versionHeader + " header disagrees with the body")
	}
	required := mirrored(h) && m.IsRequest()
	if err := checkMirror(h, methodHeader, m.Method, required); err != nil {
		return err
	}
	name, named := m.subject()
	if len(h[nameHeader]) > 0 && !named {
		return errors.New("the " + nameHeader + " header names nothing in the body")
	}
	return checkMirror(h, nameHeader, name, required && named)
}

// CheckParamHeaders refuses Mcp-Param headers that disagree with the arguments that inputSchema
// mirrors in them, or are missing. It ignores the others, which SetHeaders removes.
func CheckParamHeaders(h http.Header, m *Message, inputSchema Object) error {
	for _, p := range mirroredParams(nil, inputSchema, m.Params.Object("arguments")) {
		text, ok := headerText(p.value)
		if !ok && len(h[p.header]) > 0 {
			return fmt.Errorf("the %s header mirrors no argument", p.header)
		}
		if err := checkMirror(h, p.header, text, ok && mirrored(h)); err != nil {
			return err
		}
	}
	return nil
}

// SetHeaders removes Mcp-Method, Mcp-Name and every Mcp-Param header, then builds them from m if the
// revision that h names has them.
func SetHeaders(h http.Header, m *Message, inputSchema Object) {
	for key := range h {
		if key == methodHeader || key == nameHeader || strings.HasPrefix(key, paramPrefix) {
			delete(h, key)
		}
	}
	if !mirrored(h) || m.IsResponse() {
		return
	}
	h.Set(methodHeader, wrap(m.Method))
	if name, named := m.subject(); named {
		h.Set(nameHeader, wrap(name))
	}
	for _, p := range mirroredParams(nil, inputSchema, m.Params.Object("arguments")) {
		if text, ok := headerText(p.value); ok {
			h.Set(p.header, wrap(text))
		}
	}
}

// subject returns what Mcp-Name mirrors, for the methods that have it.
func (m *Message) subject() (string, bool) {
	switch m.Method {
	case "tools/call", "prompts/get":
		return m.Params.Text("name"), true
	case "resources/read":
		return m.Params.Text("uri"), true
	}
	return "", false
}

func checkMirror(h http.Header, header, want string, required bool) error {
	switch values := h[header]; {
	case len(values) == 0 && required:
		return fmt.Errorf("the %s header is missing", header)
	case len(values) > 1:
		return fmt.Errorf("the %s header is repeated", header)
	case len(values) == 1 && !carries(values[0], want):
		return fmt.Errorf("the %s header disagrees with the body", header)
	}
	return nil
}

type param struct {
	header string
	value  any // nil if the argument is absent
}

func mirroredParams(found []param, schema, arguments Object) []param {
	properties := schema.Object("properties")
	for key := range properties {
		property := properties.Object(key)
		if name := property.Text("x-mcp-header"); httpguts.ValidHeaderFieldName(name) {
			found = append(found, param{http.CanonicalHeaderKey(paramPrefix + name), arguments[key]})
		}
		found = mirroredParams(found, property, arguments.Object(key))
	}
	return found
}

// headerText spells the values that a header can mirror: text, booleans and JavaScript's integers.
func headerText(value any) (string, bool) {
	switch v := value.(type) {
	case string:
		return v, true
	case bool:
		return strconv.FormatBool(v), true
	case json.Number:
		if n, err := v.Float64(); err == nil && n == math.Trunc(n) && math.Abs(n) <= maxSafeInteger {
			return strconv.FormatInt(int64(n), 10), true
		}
	}
	return "", false
}

// wrap encodes text that a header would not carry unchanged.
func wrap(text string) string {
	_, ambiguous := wrapped(text)
	unprintable := strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r > '~' })
	if ambiguous || unprintable || strings.TrimSpace(text) != text {
		return wrapStart + base64.StdEncoding.EncodeToString([]byte(text)) + wrapEnd
	}
	return text
}

func wrapped(value string) (string, bool) {
	value, starts := strings.CutPrefix(value, wrapStart)
	value, ends := strings.CutSuffix(value, wrapEnd)
	return value, starts && ends
}

func carries(value, want string) bool {
	encoded, ok := wrapped(value)
	if !ok {
		return value == want
	}
	text, err := base64.StdEncoding.DecodeString(encoded)
	return err == nil && string(text) == want
}
