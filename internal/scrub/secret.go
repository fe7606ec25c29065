// Package scrub masks a secret in what an origin sends back.
//
// It looks for four forms: the secret itself, and its base64 encoding (either
// alphabet) at each of the three alignments. Each character of a form may be
// spelled plainly, percent-escaped or JSON-escaped. Escapes of escapes, and
// base64 broken into lines, are not recognised. A base64 character that the
// secret shares with a neighbouring byte stays; it holds at most four of its bits.
//
// Sampling filters (filter.go) pass over most input. What they cannot rule
// out goes through an exact automaton (match.go).
package scrub

import (
	"bytes"
	"encoding/base64"
	"net/http"
	"slices"
	"sync"
	"unicode/utf8"
)

// maskByte is legal in a header name, a JSON string, a URL and UTF-8.
const maskByte = '*'

// Secret is a secret prepared for searching. It is safe to share.
type Secret struct {
	text     []byte // the forms, each followed by endOfForm; the plain one first
	starts   [4]int // where each form begins in text
	plainLen int    // no form is shorter
	nonASCII bool
	opens    [4]uint64 // the bytes with which an occurrence can start

	fine, coarse filter
	buildCoarse  sync.Once
}

const endOfForm = 0

// New prepares secret, which must not be empty or hold a NUL byte.
func New(secret []byte) *Secret {
	n := len(secret)
	s := &Secret{plainLen: n, nonASCII: slices.Max(secret) >= utf8.RuneSelf}
	s.text = append(append(make([]byte, 0, 5*n+16), secret...), endOfForm)
	for skip := range 3 {
		start := len(s.text)
		s.text = appendBase64(s.text, secret, skip)
		if len(s.text) > start { // one byte can fail to fill a character
			s.starts[skip+1] = start
			s.text = append(s.text, endOfForm)
		}
	}
	for _, start := range s.starts {
		for _, c := range [...]byte{s.text[start], s.alternative(start), '%', '\\'} {
			s.opens[c/64] |= 1 << (c % 64)
		}
	}
	s.fine = s.newFilter(fineBlock, fineWords)
	return s
}

func (s *Secret) canOpen(c byte) bool { return s.opens[c/64]>>(c%64)&1 != 0 }

// appendBase64 appends the characters that secret alone decides, when its first
// skip bytes complete a group of three that began before it.
func appendBase64(dst, secret []byte, skip int) []byte {
	if skip > len(secret) {
		// The only byte is the middle of its group, and fills no character.
		return dst
	}
	if skip > 0 {
		var group [3]byte
		var chars [4]byte
		copy(group[3-skip:], secret)
		base64.RawStdEncoding.Encode(chars[:], group[:])
		dst = append(dst, chars[4-skip:]...)
	}
	rest := secret[skip:]
	whole := len(dst) + len(rest)*8/6
	return base64.RawStdEncoding.AppendEncode(dst, rest)[:whole]
}

// Mask returns text with every occurrence masked.
func (s *Secret) Mask(text string) string { return s.mask(text, false) }

// MaskHeader masks h's values and names in place. Names match in any case,
// because HTTP libraries change it.
func (s *Secret) MaskHeader(h http.Header) {
	for name, values := range h {
		for i, value := range values {
			values[i] = s.Mask(value)
		}
		if masked := s.mask(name, true); masked != name {
			delete(h, name)
			h[masked] = append(h[masked], values...)
		}
	}
}

func (s *Secret) mask(text string, anyCase bool) string {
	if len(text) < s.plainLen {
		return text
	}
	p := append(make([]byte, 0, 128), text...)
	m := matcher{secret: s, anyCase: anyCase}
	m.scan(p, true, func(end, length int) { fill(p[end-length : end]) })
	if string(p) == text {
		return text
	}
	return string(p)
}

// alternative returns the other character that may stand for text[at].
func (s *Secret) alternative(at int) byte {
	switch c, plain := s.text[at], at < s.plainLen; {
	case plain && c == ' ':
		return '+'
	case !plain && c == '+':
		return '-'
	case !plain && c == '/':
		return '_'
	default:
		return c
	}
}

// mayHold reports whether an escape with this value could be part of an occurrence.
func (s *Secret) mayHold(value rune) bool {
	switch {
	case value >= utf8.RuneSelf:
		return s.nonASCII
	case value == '+' || value == '-' || value == '_':
		return true
	default:
		return bytes.IndexByte(s.text, byte(value)) >= 0
	}
}

func fill(p []byte) {
	for i := range p {
		p[i] = maskByte
	}
}
