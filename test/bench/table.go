//go:build linux

package main

import (
	"fmt"
	"slices"
	"strings"
)

type cell struct{ row, proxy string }

// samples holds each cell's cost in every round.
type samples map[cell][]float64

func (s samples) median(c cell) (float64, bool) {
	sorted := slices.Sorted(slices.Values(s[c]))
	if len(sorted) == 0 {
		return 0, false
	}
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2, true
}

func (s samples) format(c cell) string {
	if cost, ok := s.median(c); ok {
		return fmt.Sprintf("%.1f", cost)
	}
	return "-"
}

func table(rows []row, found samples) string {
	var text strings.Builder
	line := func(columns ...string) { text.WriteString("| " + strings.Join(columns, " | ") + " |\n") }
	line("Workload", postern.name, squid.name, nginx.name, "Ratio", "Target", "Result")
	line("---", "--:", "--:", "--:", "---", "---", "---")
	for _, r := range rows {
		ours, theirs := cell{r.name, r.postern.name}, cell{r.name, r.target.peer}
		ratio, result := "-", "-"
		ourCost, haveOurs := found.median(ours)
		if theirCost, ok := found.median(theirs); ok && haveOurs {
			ratio, result = r.target.judge(ourCost, theirCost)
		} else if haveOurs && r.target.under > 0 {
			result = verdict(ourCost < r.target.under)
		}
		line(r.title, found.format(ours), found.format(cell{r.name, squid.name}), found.format(cell{r.name, nginx.name}),
			ratio, r.target.String(), result)
	}
	return text.String()
}

// soloTable is for rows with no peer and no target.
func soloTable(rows []row, found samples) string {
	var text strings.Builder
	text.WriteString("| Workload | Postern |\n| --- | --: |\n")
	for _, r := range rows {
		fmt.Fprintf(&text, "| %s | %s |\n", r.title, found.format(cell{r.name, r.postern.name}))
	}
	return text.String()
}

func (t target) judge(ours, theirs float64) (ratio, result string) {
	met := theirs/ours >= t.minSpeed
	ratio = fmt.Sprintf("%s (%.1f) costs %.2f times as much", t.peer, theirs, theirs/ours)
	if t.maxCost > 0 {
		met = ours/theirs <= t.maxCost
		ratio = fmt.Sprintf("%.2f times the cost of %s", ours/theirs, t.peer)
	}
	return ratio, verdict(met)
}

func verdict(met bool) string {
	if met {
		return "met"
	}
	return "not met"
}

func (t target) String() string {
	if t == (target{}) {
		return "-"
	}
	if t.under > 0 {
		return fmt.Sprintf("under %.0f", t.under)
	}
	if t.maxCost > 0 {
		return fmt.Sprintf("at most %.2f", t.maxCost)
	}
	return fmt.Sprintf("at least %.2f", t.minSpeed)
}
