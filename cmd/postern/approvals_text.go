package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/postern-proxy/postern/internal/approval"
	"github.com/postern-proxy/postern/internal/hatch"
	"github.com/postern-proxy/postern/internal/textdiff"
	"github.com/postern-proxy/postern/internal/visible"
)

type callList []approval.Summary

func (l callList) String() string {
	if len(l) == 0 {
		return "No call is waiting.\n"
	}
	rows := [][]string{{"ID", "SANDBOX", "ROUTE", "ACTION", "CLASS", "LEFT"}}
	for _, call := range l {
		rows = append(rows, []string{call.ID, call.Sandbox, call.Route, call.Action, string(call.Class), timeLeft(call)})
	}
	return columns(rows)
}

// columns lines up cells of hostile text.
func columns(rows [][]string) string {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		for i, cell := range row {
			row[i] = visible.Text(cell)
		}
		_, _ = io.WriteString(table, strings.Join(row, "\t")+"\n")
	}
	_ = table.Flush()
	return text.String()
}

func timeLeft(call approval.Summary) string {
	return max(time.Until(call.Expires), 0).Round(time.Second).String()
}

type shownCall struct {
	approval.Detail
	Call approval.Call `json:"call"`
}

// String puts Postern's own facts last, where long arguments cannot scroll them away from the question.
func (c shownCall) String() string {
	var arguments bytes.Buffer
	_ = json.Indent(&arguments, c.Call.Arguments, "", "  ") // they were decoded as JSON, and their strings and numbers stay as they are
	var text strings.Builder
	text.WriteString("Arguments:\n")
	for line := range strings.SplitSeq(arguments.String(), "\n") {
		fmt.Fprintf(&text, "  %s\n", visible.Text(line))
	}
	facts := [][]string{
		{"ID", c.ID}, {"Sandbox", fmt.Sprintf("%s (%s)", c.Call.Sandbox, c.Call.Caller)}, {"Route", c.Call.Route},
		{"Action", c.Call.Action}, {"Target", c.Call.Target}, {"Class", string(c.Call.Class)}, {"Digest", string(c.Digest)},
	}
	if c.Status == approval.Pending {
		facts = append(facts, []string{"Time left", timeLeft(c.Summary)})
	} else {
		facts = append(facts, []string{"Status", fmt.Sprintf("%s by %s", c.Status, c.Person)})
	}
	return text.String() + "\n" + previewText(c.Preview) + "\n" + columns(facts)
}

func previewText(preview approval.Preview) string {
	var text strings.Builder
	lines := func(heading, content string) {
		text.WriteString(heading + "\n")
		for line := range strings.Lines(content) {
			fmt.Fprintf(&text, "  |%s\n", visible.Text(strings.TrimSuffix(line, "\n")))
		}
	}
	switch before, proposed := preview.Before, preview.Proposed; {
	case before == nil && proposed == nil:
		return "There is no preview.\n"
	case before == nil:
		lines("The new content (the present one is not known):", *proposed)
	case proposed == nil:
		lines("The target now:", *before)
	case *before == *proposed:
		return "The content would stay the same.\n"
	default:
		text.WriteString("The change:\n")
		for _, line := range textdiff.Unified(*before, *proposed) {
			fmt.Fprintf(&text, "  %s\n", visible.Text(line.String()))
		}
	}
	return text.String()
}

func describe(call approval.Summary) string {
	return visible.Text(fmt.Sprintf("%s on %s for %s", call.Action, call.Route, call.Sandbox))
}

type decision approval.Summary

func (d decision) String() string {
	if d.Status == approval.Denied {
		return fmt.Sprintf("Denied %s: %s.\n", d.ID, describe(approval.Summary(d)))
	}
	return fmt.Sprintf("Approved %s: %s. It runs once: now if it is still held, or when it is sent again.\n", d.ID, describe(approval.Summary(d)))
}

type pageLink struct {
	hatch.Process
	URL string `json:"url"`
}

type pageLinks []pageLink

func (l pageLinks) String() string {
	if len(l) == 1 {
		return visible.Text(l[0].URL) + "\n"
	}
	var rows [][]string
	for _, link := range l {
		rows = append(rows, []string{link.URL, link.String()})
	}
	return columns(rows)
}
