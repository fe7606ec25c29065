package admin

import (
	"strings"
	"time"

	"github.com/postern-proxy/postern/internal/approval"
	"github.com/postern-proxy/postern/internal/textdiff"
	"github.com/postern-proxy/postern/rules"
)

// row is a call as a list has it.
type row struct {
	Digest  approval.Digest `json:"digest"`
	Status  approval.Status `json:"status"`
	Class   rules.Risk      `json:"class"`
	Sandbox shown           `json:"sandbox"`
	Route   shown           `json:"route"`
	Action  shown           `json:"action"`
	Person  shown           `json:"person"`
	Result  shown           `json:"result"`
	Expires time.Time       `json:"expires"`
	Decided time.Time       `json:"decided,omitzero"`
}

func rowOf(s approval.Summary, result string) row {
	return row{
		Digest: s.Digest, Status: s.Status, Class: s.Class, Sandbox: show(s.Sandbox), Route: show(s.Route), Action: show(s.Action),
		Person: show(s.Person), Result: show(result), Expires: s.Expires, Decided: s.Decided,
	}
}

// view is a call in full.
type view struct {
	row
	Target    shown   `json:"target"`
	Workspace shown   `json:"workspace"`
	Arguments []field `json:"arguments"`
	// Preview is the diff that was proposed, and Change the one that was found afterwards.
	Preview *shown `json:"preview"`
	Change  *shown `json:"change"`
	// State stands in for a diff when only one side is known.
	State     *shown `json:"state"`
	Shortened bool   `json:"shortened"`
	MayDecide bool   `json:"mayDecide"`
}

func viewOf(o approval.Outcome) view {
	v := view{row: rowOf(o.Summary, o.Result), Shortened: o.Shortened}
	if call, err := o.Call(); err == nil {
		v.Target, v.Workspace, v.Arguments = show(call.Target), show(call.Workspace), fieldsOf(call.Arguments)
	} else { // the history has cut it short
		v.Arguments = []field{{Name: "the start of the call", Text: show(o.Canonical)}}
	}
	before := o.Preview.Before
	if v.Change = diffOf(before, o.After); v.Change == nil {
		v.Preview = diffOf(before, o.Preview.Proposed)
	}
	if before != nil && v.Change == nil && v.Preview == nil {
		v.State = new(showLines(*before))
	}
	return v
}

func diffOf(before, after *string) *shown {
	if before == nil || after == nil {
		return nil
	}
	var text strings.Builder
	for _, line := range textdiff.Unified(*before, *after) {
		text.WriteString(line.String())
		text.WriteByte('\n')
	}
	return new(showLines(text.String()))
}
