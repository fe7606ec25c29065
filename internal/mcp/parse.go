package mcp

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"sync"
	"unicode"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
)

const (
	maxDepth = 64
	// maxDigits bounds a number's length and exponent beyond any float64. Schema validators do exact
	// arithmetic, where 1e999999 costs far more than its eight bytes.
	maxDigits = 400
	// A parsed value can take fifty times the bytes of its text, so a limit on size does not bound memory well.
	maxValues       = 250_000
	maxServedValues = 1_000_000
)

var (
	errDepth    = fmt.Errorf("the JSON is nested more than %d deep", maxDepth)
	errRepeated = errors.New("an object repeats a key")
	errFolded   = errors.New("an object has keys that differ only in case")
	errTrailing = errors.New("something follows the JSON value")
	errValues   = errors.New("the JSON holds too many values")
	errNumber   = fmt.Errorf("a number has more than %d digits", maxDigits)
)

// A scope says whose value is being read, and so which checks it gets.
type scope uint8

const (
	checked scope = iota // all of them
	served               // all of them, until a member that holds a tool's own data
	opaque               // neither the case of keys nor the size of numbers
)

func (s scope) member(key string) scope {
	if s == served {
		switch key {
		case "structuredContent", "inputSchema", "outputSchema", "requestedSchema", "input", "data", "_meta":
			return opaque
		}
	}
	return s
}

type parser struct {
	input  bytes.Buffer
	tokens jsontext.Decoder
	room   int // for more values
}

var parsers = sync.Pool{New: func() any { return new(parser) }}

// ParseValue reads one JSON value and keeps the text of its numbers. It refuses repeated keys, keys
// that differ only in case, trailing values, bad UTF-8, lone surrogates, nesting over 64 deep,
// numbers of over 400 digits and more than 250,000 values. Its errors never quote the input.
func ParseValue(data []byte) (any, error) { return parse(data, checked) }

func parse(data []byte, s scope) (any, error) {
	p := parsers.Get().(*parser)
	defer parsers.Put(p)
	defer p.reset(nil)
	p.reset(data)
	if p.room = maxValues; s == served {
		p.room = maxServedValues
	}
	v, err := p.value(s)
	if err != nil {
		return nil, err
	}
	if _, err := p.tokens.ReadToken(); !errors.Is(err, io.EOF) {
		return nil, errTrailing
	}
	return v, nil
}

// reset gives the decoder a bytes.Buffer, which it reads in place. Repeated keys are left to object,
// whose map finds them for nothing.
func (p *parser) reset(data []byte) {
	p.input = *bytes.NewBuffer(data)
	p.tokens.Reset(&p.input, jsontext.AllowDuplicateNames(true))
}

func (p *parser) token() (jsontext.Token, error) {
	token, err := p.tokens.ReadToken()
	if err != nil { // The decoder's own error quotes keys.
		return token, fmt.Errorf("not valid JSON in UTF-8 after byte %d", p.tokens.InputOffset())
	}
	return token, nil
}

func (p *parser) value(s scope) (any, error) {
	token, err := p.token()
	if err != nil {
		return nil, err
	}
	if p.tokens.StackDepth() > maxDepth {
		return nil, errDepth
	}
	if p.room--; p.room < 0 {
		return nil, errValues
	}
	switch token.Kind() {
	case '{':
		return p.object(s)
	case '[':
		return p.array(s)
	case '"':
		return token.String(), nil
	case '0':
		text := token.String()
		if s != opaque && oversized(text) {
			return nil, errNumber
		}
		return json.Number(text), nil
	case 't', 'f':
		return token.Bool(), nil
	case 'n':
		return nil, nil // JSON's null.
	default:
		return nil, errors.New("a JSON value is missing")
	}
}

func (p *parser) array(s scope) (any, error) {
	items := []any{}
	for p.tokens.PeekKind() != ']' {
		item, err := p.value(s)
		if err != nil {
			return nil, err
		}
		items = append(items, item)
	}
	_, err := p.token()
	return items, err
}

func (p *parser) object(s scope) (any, error) {
	object := map[string]any{}
	for members := 1; ; members++ {
		token, err := p.token()
		if err != nil {
			return nil, err
		}
		if token.Kind() == '}' {
			break
		}
		key := token.String()
		if object[key], err = p.value(s.member(key)); err != nil {
			return nil, err
		}
		if len(object) != members {
			return nil, errRepeated
		}
	}
	if s != opaque && hasCaseTwins(object) {
		return nil, errFolded
	}
	return object, nil
}

func oversized(number string) bool {
	if len(number) > maxDigits {
		return true
	}
	at := strings.IndexAny(number, "eE")
	if at < 0 {
		return false
	}
	exponent, err := strconv.Atoi(number[at+1:])
	return err != nil || exponent > maxDigits || exponent < -maxDigits
}

func hasCaseTwins(object map[string]any) bool {
	if len(object) < 2 {
		return false
	}
	others := map[string]bool{} // Most keys are their own folded form, and need no entry.
	for key := range object {
		folded := strings.Map(fold, key)
		if folded == key {
			continue
		}
		if _, twin := object[folded]; twin || others[folded] {
			return true
		}
		others[folded] = true
	}
	return false
}

// fold maps all the runes that encoding/json takes for one letter, such as K, k and the Kelvin sign,
// to one of them.
func fold(r rune) rune {
	if r >= utf8.RuneSelf {
		for next := unicode.SimpleFold(r); next > r; next = unicode.SimpleFold(r) {
			r = next
		}
		r = unicode.SimpleFold(r) // The cycle wraps from its greatest rune to its least.
	}
	if 'A' <= r && r <= 'Z' {
		r += 'a' - 'A'
	}
	return r
}
