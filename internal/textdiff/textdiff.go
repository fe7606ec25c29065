// Package textdiff compares two texts line by line, for a person to read.
package textdiff

import (
	"fmt"
	"strings"

	"github.com/rogpeppe/go-internal/diff"
)

// maxLines bounds the comparison, whose time is n log n and whose memory is some hundred bytes a line.
const maxLines = 200_000

// Kind is the mark that a unified diff puts before a line.
type Kind string

// The kinds. The Text of a Hunk is its whole "@@ -1,3 +1,4 @@", and that of a Note is Postern's own remark.
const (
	Context Kind = " "
	Added   Kind = "+"
	Removed Kind = "-"
	Hunk    Kind = "@"
	Note    Kind = `\`
)

// Line is one line of a diff. Text has no mark and no newline, and is as hostile as the input.
type Line struct {
	Kind Kind
	Text string
}

// String is the line as a unified diff has it.
func (l Line) String() string {
	if l.Kind == Hunk {
		return l.Text
	}
	return string(l.Kind) + l.Text
}

// Unified returns the changes with three lines of context, or nil if there are none.
// For texts with too many lines to compare, it returns one Note that says so.
func Unified(before, after string) []Line {
	if before == after {
		return nil
	}
	if was, is := strings.Count(before, "\n"), strings.Count(after, "\n"); was+is > maxLines {
		return []Line{{Note, fmt.Sprintf(" The texts differ, and are too long to compare: %d lines before, %d after", was, is)}}
	}
	unified := string(diff.Diff("a", []byte(before), "b", []byte(after)))
	_, hunks, _ := strings.Cut(unified, "+++ b\n")
	var lines []Line
	for text := range strings.Lines(hunks) {
		line := Line{Kind(text[:1]), strings.TrimSuffix(text, "\n")}
		if line.Kind != Hunk {
			line.Text = line.Text[1:]
		}
		lines = append(lines, line)
	}
	return lines
}
