package rules

import (
	"encoding/hex"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"
)

// reading is one way in which an origin may understand a path.
type reading int

const (
	asSent     reading = iota
	normalised         // decoded, with backslashes as slashes, and without ;parameters and empty segments
)

// segments splits a path as the reading has it. A final slash gives a final empty segment.
func (r reading) segments(path string) []string {
	if r == asSent {
		return strings.Split(unescape(path, func(byte) bool { return false }), "/")[1:]
	}
	parts := strings.Split(strings.ReplaceAll(unescapeFully(path), `\`, "/"), "/")[1:]
	kept := parts[:0]
	for i, part := range parts {
		if part, _, _ = strings.Cut(part, ";"); part != "" || i == len(parts)-1 {
			kept = append(kept, part)
		}
	}
	return kept
}

// unescape decodes the escapes of the bytes that decode picks, and puts the rest in upper case.
func unescape(s string, decode func(byte) bool) string {
	if !strings.Contains(s, "%") {
		return s
	}
	out := make([]byte, 0, len(s))
	for i := 0; i < len(s); i++ {
		c, escaped := escapeAt(s[i:])
		switch {
		case !escaped:
			out = append(out, s[i])
			continue
		case decode(c):
			out = append(out, c)
		default:
			out = append(out, strings.ToUpper(s[i:i+3])...)
		}
		i += 2
	}
	return string(out)
}

// unescapeFully decodes escapes of any depth, as a chain of servers would, in one pass.
func unescapeFully(s string) string {
	if !strings.Contains(s, "%") {
		return s
	}
	out := make([]byte, 0, len(s))
	for i := range len(s) {
		for out = append(out, s[i]); len(out) >= 3; {
			c, escaped := escapeAt(string(out[len(out)-3:]))
			if !escaped {
				break
			}
			out = append(out[:len(out)-3], c)
		}
	}
	return string(out)
}

func escapeAt(s string) (byte, bool) {
	if len(s) < 3 || s[0] != '%' {
		return 0, false
	}
	var c [1]byte
	_, err := hex.Decode(c[:], []byte(s[1:3]))
	return c[0], err == nil
}

// archaic reads the %u escapes and overlong UTF-8 that lenient servers take for a dot or a slash.
var archaic = strings.NewReplacer(
	"%u002e", ".", "%u002E", ".", "\xc0\xae", ".", "\xe0\x80\xae", ".", "\xf0\x80\x80\xae", ".",
	"%u002f", "/", "%u002F", "/", "\xc0\xaf", "/", "\xe0\x80\xaf", "/", "\xf0\x80\x80\xaf", "/",
	"%u005c", "/", "%u005C", "/", "\xc1\x9c", "/",
)

// hasDotSegment finds "." and ".." in any spelling that some server resolves.
func hasDotSegment(path string) bool {
	if !strings.ContainsAny(path, ".%") && utf8.ValidString(path) {
		return false
	}
	for _, segment := range normalised.segments(archaic.Replace(unescapeFully(path))) {
		if end := strings.IndexAny(segment, "\x00?#"); end >= 0 {
			segment = segment[:end]
		}
		segment = strings.Map(dropBlank, segment)
		if segment == "." || segment == ".." {
			return true
		}
	}
	return false
}

func dropBlank(r rune) rune {
	if r <= ' ' {
		return -1
	}
	return r
}

// pathPattern matches paths: * is one segment or any part of one, ** any number of segments.
type pathPattern struct {
	text     string
	segments [2][]string // by reading
}

func newPathPattern(s string) pathPattern {
	return pathPattern{s, [2][]string{asSent.segments(s), normalised.segments(s)}}
}

func (p pathPattern) String() string { return p.text }

func (p *pathPattern) UnmarshalText(text []byte) error {
	s := string(text)
	switch {
	case !strings.HasPrefix(s, "/"):
		return errors.New("a path starts with /")
	case strings.ContainsAny(s, "?#"):
		return errors.New("a path has no query or fragment")
	case strings.ContainsFunc(s, func(r rune) bool { return r <= ' ' || r > '~' }):
		return errors.New("write spaces and other characters outside ASCII percent-encoded; a list is written [/a, /b]")
	case strings.Contains(s, "//") || hasDotSegment(s):
		return errors.New("a path has no empty, . or .. segment")
	}
	*p = newPathPattern(s)
	for _, segment := range p.segments[asSent] {
		if segment != "**" && strings.Contains(segment, "**") {
			return fmt.Errorf("** must be a whole segment, unlike %q", segment)
		}
	}
	return nil
}

func (p pathPattern) matches(r reading, path []string) bool {
	return glob(p.segments[r], path, "**", func(pattern, segment string) bool {
		if segment == "" || !strings.Contains(pattern, "*") {
			return pattern == segment
		}
		return matchText(pattern, segment)
	})
}

// matchText matches text against a pattern in which * is any run of characters.
func matchText(pattern, text string) bool {
	return glob([]byte(pattern), []byte(text), '*', func(a, b byte) bool { return a == b })
}

// glob matches items against a pattern in which star stands for any run of them.
// Going back to the latest star alone is enough, which keeps the time at len(pattern)*len(items).
func glob[T comparable](pattern, items []T, star T, same func(pattern, item T) bool) bool {
	p, afterStar, resume := 0, -1, 0
	for i := 0; i < len(items); {
		switch {
		case p < len(pattern) && pattern[p] == star:
			p++
			afterStar, resume = p, i
		case p < len(pattern) && same(pattern[p], items[i]):
			p, i = p+1, i+1
		case afterStar >= 0:
			resume++
			p, i = afterStar, resume
		default:
			return false
		}
	}
	for p < len(pattern) && pattern[p] == star {
		p++
	}
	return p == len(pattern)
}
