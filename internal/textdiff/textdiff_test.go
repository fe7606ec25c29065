package textdiff

import (
	"slices"
	"strings"
	"testing"
)

func TestUnifiedMarksEachChange(t *testing.T) {
	for name, c := range map[string]struct {
		before, after string
		want          []Line
	}{
		"same":             {"a\n", "a\n", nil},
		"one line":         {"a\nb\n", "a\nc\n", []Line{{Hunk, "@@ -1,2 +1,2 @@"}, {Context, "a"}, {Removed, "b"}, {Added, "c"}}},
		"last newline":     {"a\n", "a", []Line{{Hunk, "@@ -1,1 +1,1 @@"}, {Removed, "a"}, {Added, "a"}, {Note, " No newline at end of file"}}},
		"text like a diff": {"", "+++ b\n@@\n\r\n", []Line{{Hunk, "@@ -0,0 +1,3 @@"}, {Added, "+++ b"}, {Added, "@@"}, {Added, "\r"}}},
	} {
		if got := Unified(c.before, c.after); !slices.Equal(got, c.want) {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestTooManyLinesAreNotCompared(t *testing.T) {
	long := strings.Repeat("\n", maxLines)
	if got := Unified("", long); len(got) != maxLines+1 {
		t.Errorf("at the limit: got %d lines", len(got))
	}
	if got := Unified("\n", long); len(got) != 1 || got[0].Kind != Note {
		t.Errorf("over the limit: got %d lines", len(got))
	}
}
