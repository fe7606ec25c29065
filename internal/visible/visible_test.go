package visible_test

import (
	"encoding/json"
	"strings"
	"testing"
	"unicode"

	"github.com/postern-proxy/postern/internal/visible"
)

func TestHiddenCharactersAreShownAndWritingIsKept(t *testing.T) {
	for text, want := range map[string]string{
		"naïve 日本語 हिन्दी 🙂 a\\b":         "naïve 日本語 हिन्दी 🙂 a\\b",
		"\x1b[2J\r\n\t\x7f\u009b":         `\u001b[2J\u000d\u000a\u0009\u007f\u009b`,
		"\u202e\u2066\u200b\ufeff\u00ad":  `\u202e\u2066\u200b\ufeff\u00ad`,
		"\U000e0041\ufe0f\U000e0100":      `\udb40\udc41\ufe0f\udb40\udd00`,
		"\u3164\u2800\u00a0\u2028\u034f":  `\u3164\u2800\u00a0\u2028\u034f`,
		"\x9b\xff":                        `\x9b\xff`,
		"e" + strings.Repeat("\u0301", 5): "e\u0301\u0301\u0301\u0301" + `\u0301`,
	} {
		if got := visible.Text(text); got != want {
			t.Errorf("%+q is shown as %+q, want %+q", text, got, want)
		}
	}
}

func TestALineOfJSONKeepsItsMeaning(t *testing.T) {
	var text strings.Builder
	for r := rune(0); r <= unicode.MaxRune; r += 1 + r/4096 {
		text.WriteRune(r)
	}
	line, _ := json.Marshal(text.String())
	var back string
	if err := json.Unmarshal([]byte(visible.Text(string(line))), &back); err != nil || back != text.String() {
		t.Errorf("the text changed (%v)", err)
	}
}
