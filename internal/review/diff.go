package review

import (
	"strings"

	"github.com/postern-proxy/postern/internal/visible"
)

func textLines(text string) []string {
	if text == "" {
		return nil
	}
	lines := strings.Split(text, "\n")
	for i, line := range lines {
		lines[i] = visible.Text(line)
	}
	return lines
}

// diff marks the lines of both texts in linear time. It is not always the shortest diff.
func diff(before, after []string) []string {
	ahead := map[string]int{}
	for _, line := range after {
		ahead[line]++
	}
	var marked []string
	for len(before) > 0 || len(after) > 0 {
		if len(before) > 0 && ahead[before[0]] == 0 {
			marked, before = append(marked, "- "+before[0]), before[1:]
			continue
		}
		mark := "+ "
		if len(before) > 0 && before[0] == after[0] {
			mark, before = "  ", before[1:]
		}
		ahead[after[0]]--
		marked, after = append(marked, mark+after[0]), after[1:]
	}
	return marked
}
