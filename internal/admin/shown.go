package admin

import (
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/postern-proxy/postern/internal/visible"
)

// escapeMark takes the place of an escape's backslash, so that the page can
// tell a hidden character from text that spells one out. It is hidden itself, so no text can forge it.
const escapeMark = "\x7f"

// shown is hostile text in which every character can be seen.
type shown string

// show keeps text on one line.
func show(text string) shown {
	escaped := visible.Text(text)
	if escaped == text {
		return shown(text)
	}
	var out strings.Builder
	out.Grow(len(escaped))
	for text != "" {
		r, size := utf8.DecodeRuneInString(text)
		length := size
		if escaped[0] != '\\' || r == '\\' {
			out.WriteString(escaped[:length])
		} else {
			if length = len(`\u0000`) * utf16.RuneLen(r); escaped[1] == 'x' {
				length = len(`\x00`)
			}
			out.WriteString(strings.ReplaceAll(escaped[:length], `\`, escapeMark))
		}
		text, escaped = text[size:], escaped[length:]
	}
	return shown(out.String())
}

// showLines leaves line feeds as they are.
func showLines(text string) shown {
	return shown(strings.ReplaceAll(string(show(text)), escapeMark+"u000a", "\n"))
}
