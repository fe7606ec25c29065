package scrub

import (
	"unicode/utf16"
	"unicode/utf8"
)

// matcher finds the occurrences in a stream, which it reads once and does not keep.
//
// A '%' or '\' may be itself or begin an escape, so it follows every reading at
// once. Readings that reach the same place are merged, which bounds the work
// per byte by the secret's length; for a random secret there are hardly any.
type matcher struct {
	secret  *Secret
	anyCase bool

	clock          int64     // counts the bytes examined; no reading lives across a skip
	readings, next []reading // oldest first
	reached        []int64   // for each place in the secret's text, when a reading last arrived
	longest        int       // of the occurrences that end at the current byte
}

// reading is one way to take the latest bytes as the start of an occurrence.
type reading struct {
	at     int // the character of the secret's text that comes next
	length int // bytes of input so far
	escape escape
}

// scan reads the next piece of the stream and reports each occurrence that ends
// in it. One can be longer than end, if it began in an earlier piece. found may
// change p[:end]. If last is set, no piece follows.
func (m *matcher) scan(p []byte, last bool, found func(end, length int)) {
	s := m.secret
	for i := 0; i < len(p); {
		from := i
		if !m.anyCase {
			from = s.skip(p, i)
		}
		for ; i < from && len(m.readings) > 0; i++ {
			if length := m.step(p[i], false); length > 0 {
				found(i+1, length)
			}
		}
		if i = from; last && len(m.readings) == 0 && len(p)-i < s.plainLen {
			return
		}
		for end := min(i+max(s.fine.block, 1), len(p)); i < end; i++ {
			opens := s.canOpen(p[i]) || m.anyCase && s.canOpen(p[i]^caseBit)
			if !opens && len(m.readings) == 0 {
				continue
			}
			if length := m.step(p[i], opens); length > 0 {
				found(i+1, length)
			}
		}
	}
}

// step reads c, with which new readings begin if opens is set. It returns the
// length of the longest occurrence that c ends.
func (m *matcher) step(c byte, opens bool) int {
	if m.reached == nil {
		m.reached = make([]int64, len(m.secret.text))
		m.readings, m.next = make([]reading, 0, 8), make([]reading, 0, 8)
	}
	m.clock++
	m.longest = 0
	for _, r := range m.readings {
		m.extend(r, c)
	}
	if opens {
		for _, start := range m.secret.starts {
			m.extend(reading{at: start}, c)
		}
	}
	m.readings, m.next = m.next, m.readings[:0]
	return m.longest
}

func (m *matcher) extend(r reading, c byte) {
	r.length++
	if r.escape.kind == noEscape {
		m.acceptByte(r, c)
		if r.escape = openEscape(c); r.escape.kind != noEscape {
			m.next = append(m.next, r)
		}
		return
	}
	if !r.escape.add(c) {
		return
	}
	if !r.escape.complete() {
		m.next = append(m.next, r)
		return
	}
	// \u00XX counts as a byte too: many servers read headers as Latin-1.
	if r.escape.value <= 0xff {
		m.acceptByte(r, byte(r.escape.value))
	}
	if r.escape.kind == jsonEscape && r.escape.value >= utf8.RuneSelf {
		m.acceptUTF16(r, r.escape.value)
	}
}

func (m *matcher) acceptByte(r reading, c byte) {
	want := m.secret.text[r.at]
	if c == want || c == m.secret.alternative(r.at) || m.anyCase && lower(c) == lower(want) {
		m.advance(r, 1)
	}
}

// acceptUTF16 lets each half of a surrogate pair stand for two of its character's four bytes.
func (m *matcher) acceptUTF16(r reading, unit rune) {
	text := m.secret.text
	char, size := utf8.DecodeRune(text[r.at:])
	if char == unit {
		m.advance(r, size)
	}
	if !utf16.IsSurrogate(unit) {
		return
	}
	high, _ := utf16.EncodeRune(char)
	begun, _ := utf8.DecodeRune(text[max(r.at-2, 0):])
	if _, low := utf16.EncodeRune(begun); unit == high || unit == low && r.at >= 2 {
		m.advance(r, 2)
	}
}

func (m *matcher) advance(r reading, by int) {
	at := r.at + by
	switch {
	case m.secret.text[at] == endOfForm:
		m.longest = max(m.longest, r.length)
	case m.reached[at] != m.clock: // otherwise an older reading, which covers more, is there
		m.reached[at] = m.clock
		m.next = append(m.next, reading{at: at, length: r.length})
	}
}
