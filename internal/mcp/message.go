package mcp

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
)

// Message is one JSON-RPC request, notification or response.
type Message struct {
	ID                    any // nil, a string, or a json.Number that is an integer
	Method                string
	Params, Result, Error Object
}

// IsRequest reports whether m expects a response.
func (m *Message) IsRequest() bool { return m.Method != "" && m.ID != nil }

// IsNotification reports whether m has a method and expects no response.
func (m *Message) IsNotification() bool { return m.Method != "" && m.ID == nil }

// IsResponse reports whether m is a result or an error.
func (m *Message) IsResponse() bool { return m.Method == "" }

// Append writes m as JSON on one line.
func (m *Message) Append(dst []byte) []byte {
	dst = append(dst, `{"jsonrpc":"2.0"`...)
	if !m.IsNotification() {
		dst = Append(append(dst, `,"id":`...), m.ID)
	}
	switch {
	case m.Method != "":
		dst = appendText(append(dst, `,"method":`...), m.Method)
		if m.Params != nil {
			dst = appendObject(append(dst, `,"params":`...), m.Params)
		}
	case m.Error != nil:
		dst = appendObject(append(dst, `,"error":`...), m.Error)
	default:
		dst = appendObject(append(dst, `,"result":`...), m.Result)
	}
	return append(dst, '}')
}

// ParseClient reads one message from a client under ParseValue's rules. It also refuses batches,
// unknown keys in the envelope, a call with no id, and the protocol's own parameters in another case.
func ParseClient(data []byte) (*Message, error) {
	m, err := parseMessage(data, checked)
	if err != nil {
		return nil, err
	}
	if m.IsNotification() && !strings.HasPrefix(m.Method, "notifications/") {
		return nil, errors.New("a call needs an id")
	}
	if err := checkSpelling(m.Params); err != nil {
		return nil, err
	}
	return m, nil
}

// ParseServer reads one message from a server. A tool's own data and schemas may hold keys that
// differ only in case, and numbers of any size, and a message may hold a million values.
func ParseServer(data []byte) (*Message, error) { return parseMessage(data, served) }

// checkSpelling refuses a lone "Arguments", which the gate would not see and a server built on
// encoding/json would obey.
func checkSpelling(params Object) error {
	for key := range params {
		for _, known := range [...]string{"name", "arguments", "uri", "_meta", "capabilities", "protocolVersion"} {
			if key != known && strings.EqualFold(key, known) {
				return fmt.Errorf("the parameter %q is written in another case", known)
			}
		}
	}
	return nil
}

func parseMessage(data []byte, s scope) (*Message, error) {
	v, err := parse(data, s)
	if err != nil {
		return nil, err
	}
	envelope, ok := v.(map[string]any)
	if !ok {
		return nil, errors.New("a message is one JSON object, never a batch")
	}
	if envelope["jsonrpc"] != "2.0" {
		return nil, errors.New(`"jsonrpc" must be "2.0"`)
	}
	m := new(Message)
	for key, value := range envelope {
		if err := m.set(key, value); err != nil {
			return nil, err
		}
	}
	_, hasID := envelope["id"]
	if err := m.checkShape(hasID); err != nil {
		return nil, err
	}
	return m, nil
}

func (m *Message) set(key string, value any) error {
	object, ok := value.(map[string]any)
	want := "an object"
	switch key {
	case "jsonrpc":
		return nil
	case "id":
		m.ID, ok, want = value, validID(value), "a string or an integer"
	case "method":
		m.Method, _ = value.(string)
		ok, want = m.Method != "", "a name"
	case "params":
		m.Params, ok = object, ok || value == nil
	case "result":
		m.Result = object
	case "error":
		m.Error = object
	default:
		return errors.New("a message has no keys but jsonrpc, id, method, params, result and error")
	}
	if !ok {
		return fmt.Errorf("%q must be %s", key, want)
	}
	return nil
}

func validID(id any) bool {
	switch id := id.(type) {
	case nil, string:
		return true
	case json.Number:
		_, err := id.Int64()
		return err == nil
	}
	return false
}

func (m *Message) checkShape(hasID bool) error {
	switch {
	case m.Method != "" && (m.Result != nil || m.Error != nil):
		return errors.New("a message is a call or a response, never both")
	case m.Method != "" && hasID && m.ID == nil:
		return errors.New("a call's id cannot be null")
	case m.Method != "":
		return nil
	case m.Params != nil || (m.Result == nil) == (m.Error == nil):
		return errors.New("a message has a method, a result or an error")
	case m.Result != nil && m.ID == nil:
		return errors.New("a result needs an id")
	}
	return nil
}
