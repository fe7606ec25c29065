package mcp

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"
	"unicode"
)

func call(params string) string {
	return `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":` + params + `}`
}

func nested(depth int) string { return strings.Repeat("[", depth) + strings.Repeat("]", depth) }

// Each case pairs a message that is refused with the nearest one that is not.
var tricks = map[string][2]string{
	"repeated key":      {call(`{"name":"a","name":"b"}`), call(`{"name":"a","names":"b"}`)},
	"escaped repeat":    {call(`{"name":"a","n\u0061me":"b"}`), call(`{"n\u0061me":"b"}`)},
	"case twins":        {call(`{"a":[{"Path":1,"PATH":2}]}`), call(`{"a":[{"Path":1},{"PATH":2}]}`)},
	"Kelvin sign":       {call(`{"a":{"key":1,"\u212aey":2}}`), call(`{"a":{"\u212aey":2}}`)},
	"long s":            {call(`{"argument\u017f":{}}`), call(`{"arguments":{}}`)},
	"lone variant":      {call(`{"Name":"a"}`), call(`{"arguments":{"Name":"a"}}`)},
	"envelope variant":  {`{"jsonrpc":"2.0","id":1,"method":"ping","Params":{}}`, `{"jsonrpc":"2.0","id":1,"method":"ping","params":null}`},
	"batch":             {"[" + call(`{}`) + "]", call(`{}`)},
	"trailing value":    {call(`{}`) + "{}", call(`{}`) + " \r\n"},
	"trailing comma":    {call(`{"a":[1,]}`), call(`{"a":[1]}`)},
	"bad UTF-8":         {call("{\"a\":\"\xc0\xaf\"}"), call(`{"a":"é"}`)},
	"lone surrogate":    {call(`{"a":"\ud83d"}`), call(`{"a":"\ud83d\ude00"}`)},
	"depth":             {call(`{"a":` + nested(63) + `}`), call(`{"a":` + nested(62) + `}`)},
	"exponent":          {call(`{"a":1e999999}`), call(`{"a":1e308}`)},
	"digits":            {call(`{"a":` + strings.Repeat("9", 401) + `}`), call(`{"a":` + strings.Repeat("9", 400) + `}`)},
	"no id":             {`{"jsonrpc":"2.0","method":"tools/call"}`, `{"jsonrpc":"2.0","method":"notifications/initialized"}`},
	"null id":           {`{"jsonrpc":"2.0","id":null,"method":"notifications/x"}`, `{"jsonrpc":"2.0","id":null,"error":{}}`},
	"fractional id":     {`{"jsonrpc":"2.0","id":1.5,"method":"ping"}`, `{"jsonrpc":"2.0","id":"1.5","method":"ping"}`},
	"call and response": {`{"jsonrpc":"2.0","id":1,"method":"ping","result":{}}`, `{"jsonrpc":"2.0","id":1,"result":{}}`},
	"result and error":  {`{"jsonrpc":"2.0","id":1,"result":{},"error":{}}`, `{"jsonrpc":"2.0","id":1,"error":{}}`},
	"positional params": {call(`["a"]`), call(`{}`)},
	"version":           {`{"jsonrpc":{},"id":1,"method":"ping"}`, `{"jsonrpc":"2.0","id":1,"method":"ping"}`},
}

func TestAmbiguousMessagesAreRefused(t *testing.T) {
	for name, pair := range tricks {
		if _, err := ParseClient([]byte(pair[0])); err == nil {
			t.Errorf("%s: accepted %s", name, pair[0])
		}
		if _, err := ParseClient([]byte(pair[1])); err != nil {
			t.Errorf("%s: refused %s: %v", name, pair[1], err)
		}
	}
}

func TestServersMayVaryCaseOnlyInAToolsOwnData(t *testing.T) {
	for result, want := range map[string]bool{
		`{"structuredContent":{"a":{"id":1,"ID":1e999}}}`:            true,
		`{"tools":[{"inputSchema":{"properties":{"n":{},"N":{}}}}]}`: true,
		`{"structuredContent":{"id":1,"id":2}}`:                      false,
		`{"tools":[{"name":"a","Name":"b"}]}`:                        false,
		`{"_meta":{},"_Meta":{}}`:                                    false,
	} {
		if _, err := ParseServer([]byte(`{"jsonrpc":"2.0","id":1,"result":` + result + `}`)); (err == nil) != want {
			t.Errorf("%s: accepted should be %v, got error %v", result, want, err)
		}
	}
}

func TestAppendIsCanonicalAndKeepsNumbers(t *testing.T) {
	v, err := ParseValue([]byte(` {"b": [9007199254740993, 1.0, -0, 1E+2, null], "a": "\u0041\/<\n"}`))
	const want = `{"a":"A/<\n","b":[9007199254740993,1.0,-0,1E+2,null]}`
	if got := string(Append(nil, v)); err != nil || got != want {
		t.Errorf("got %s (error %v), want %s", got, err, want)
	}
}

func TestErrorsDoNotQuoteTheInput(t *testing.T) {
	for _, input := range []string{`{"planted":planted}`, `{"planted":1,"planted":2}`, `{"jsonrpc":"2.0","planted":1}`} {
		if _, err := ParseClient([]byte(input)); err == nil || strings.Contains(err.Error(), "planted") {
			t.Errorf("%s: got error %v", input, err)
		}
	}
}

func TestFoldAgreesWithEqualFoldOnEveryRune(t *testing.T) {
	for r := range unicode.MaxRune + 1 {
		if f := fold(r); f != fold(unicode.SimpleFold(r)) || (f != r && !strings.EqualFold(string(f), string(r))) {
			t.Fatalf("%U folds to %U", r, f)
		}
	}
}

// A pairwise comparison would not finish.
func TestCaseTwinsAreFoundAmongVeryManyKeys(t *testing.T) {
	var members []byte
	for i := range 200_000 {
		members = fmt.Appendf(members, `"Key%d":0,`, i)
	}
	for last, want := range map[string]error{"KEY7": errFolded, "KEY": nil} {
		if _, err := ParseValue(fmt.Appendf(nil, `{%s%q:0}`, members, last)); !errors.Is(err, want) {
			t.Errorf("with %s: got error %v, want %v", last, err, want)
		}
	}
}

func TestTheNumberOfValuesIsBounded(t *testing.T) {
	for items, want := range map[int]error{maxValues - 1: nil, maxValues: errValues} {
		if _, err := ParseValue([]byte("[" + strings.Repeat("0,", items-1) + "0]")); !errors.Is(err, want) {
			t.Errorf("%d items: got error %v, want %v", items, err, want)
		}
	}
}

// FuzzMessage checks that encoding/json reads what was accepted, and what is then sent, as we do.
func FuzzMessage(f *testing.F) {
	for _, pair := range tricks {
		f.Add([]byte(pair[0]))
		f.Add([]byte(pair[1]))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		if ours, err := ParseValue(data); err == nil {
			checkStandardReading(t, data, ours)
			checkStandardReading(t, Append(nil, ours), ours)
		}
		for _, parse := range []func([]byte) (*Message, error){ParseClient, ParseServer} {
			m, err := parse(data)
			if err != nil {
				continue
			}
			sent := m.Append(nil)
			if again, err := parse(sent); err != nil || !reflect.DeepEqual(m, again) || bytes.ContainsAny(sent, "\r\n") {
				t.Fatalf("%q is sent as %q, which reads as %v (error %v)", data, sent, again, err)
			}
		}
	})
}

func checkStandardReading(t *testing.T, data []byte, ours any) {
	t.Helper()
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	var theirs any
	if err := decoder.Decode(&theirs); err != nil || !json.Valid(data) || !reflect.DeepEqual(ours, theirs) {
		t.Fatalf("%q: we read %v, encoding/json %v (error %v)", data, ours, theirs, err)
	}
}
