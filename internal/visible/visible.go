// Package visible makes text from outside safe for a person to look at.
package visible

import (
	"fmt"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

const (
	// No script needs more marks on one letter, and a tall stack draws over other lines.
	maxMarks     = 4
	brailleBlank = '\u2800'
)

// Text returns s as one line in which every character can be seen. Controls,
// newlines, bidi marks, zero-width and tag characters and their like become
// \uXXXX, so a line of JSON keeps its meaning. A byte that is not UTF-8 becomes \xXX.
//
// Backslashes stay as they are, and so does markup: a page must still escape the result.
func Text(s string) string {
	var out strings.Builder
	for marks := 0; s != ""; {
		r, size := utf8.DecodeRuneInString(s)
		if marks++; !unicode.IsMark(r) {
			marks = 0
		}
		switch {
		case r == utf8.RuneError && size == 1:
			fmt.Fprintf(&out, `\x%02x`, s[0])
		case hidden(r) || marks > maxMarks:
			for _, unit := range utf16.AppendRune(nil, r) {
				fmt.Fprintf(&out, `\u%04x`, unit)
			}
		default:
			out.WriteRune(r)
		}
		s = s[size:]
	}
	return out.String()
}

func hidden(r rune) bool {
	return !unicode.IsPrint(r) || r == brailleBlank ||
		r > unicode.MaxASCII && unicode.In(r, unicode.Other_Default_Ignorable_Code_Point, unicode.Variation_Selector)
}
