package admin

import (
	"slices"
	"strings"
	"testing"
)

func TestHiddenCharactersDifferFromTheirSpelling(t *testing.T) {
	for text, want := range map[string]shown{
		"é\\u200b\u200b":     "é\\u200b\x7fu200b",
		"a\n\\u000a\r":       "a\n\\u000a\x7fu000d",
		"\x7fu000a":          "\x7fu007fu000a",
		"\xff\U000e0041\\😀.": "\x7fxff\x7fudb40\x7fudc41\\😀.",
	} {
		if got := showLines(text); got != want {
			t.Errorf("%q: got %q, want %q", text, got, want)
		}
	}
}

func TestFieldsLeaveNothingOut(t *testing.T) {
	many := "[" + strings.Repeat("1,", maxFields) + "2]"
	for arguments, want := range map[string][]field{
		`{}`:                            {{Text: "{}"}},
		`{"a":[{"b":"x\ny"},[]],"n":1}`: {{"a[0].b", "x\ny", true}, {"a[1]", "[]", false}, {"n", "1", false}},
		`{"a.b":"1","":null}`:           {{`"a.b"`, "1", true}, {`""`, "null", false}},
		`{"a":` + many + `,"z":""}`:     {{"a", shown(many), false}, {"z", "", true}},
		many:                            {{Text: shown(many)}},
		`{"a":"\ud800"}`:                {{Text: `{"a":"\ud800"}`}},
	} {
		if got := fieldsOf([]byte(arguments)); !slices.Equal(got, want) {
			t.Errorf("%s: got %+v", arguments, got)
		}
	}
}
