package approval

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/postern-proxy/postern/internal/store"
)

const (
	historyLifetime = 24 * time.Hour
	historyTextSize = 128 << 10
)

var history = store.Shelf{Space: &store.Space{Name: "approval-history.v1", PerOwner: 200, Evicts: true}}

// Outcome is a call that was denied or sent.
type Outcome struct {
	Detail
	// Result is a fixed phrase, such as "200" or a refusal's code.
	Result string `json:"result,omitempty"`
	// After is the target's state once the call had run, if that can be read.
	After *string `json:"after,omitempty"`
	// Shortened says that some text was too long to keep whole.
	Shortened bool `json:"shortened,omitempty"`
}

// Finish puts a sent call in the history.
func (r *Run) Finish(ctx context.Context, result string, after *string) {
	r.desk.remember(context.WithoutCancel(ctx), Outcome{Detail: r.detail, Result: result, After: after})
}

// remember may fail unnoticed: the history is a convenience, and the audit file is the record.
func (d *Desk) remember(ctx context.Context, o Outcome) {
	shorten := func(text *string) *string {
		if text == nil || len(*text) <= historyTextSize {
			return text
		}
		o.Shortened = true
		return new(strings.ToValidUTF8((*text)[:historyTextSize], ""))
	}
	o.Canonical, o.After = *shorten(&o.Canonical), shorten(o.After)
	o.Preview = Preview{Before: shorten(o.Preview.Before), Proposed: shorten(o.Preview.Proposed)}
	_ = d.Store.Put(ctx, history, store.Entries{o.ID: encode(o)}, historyLifetime)
}

// History returns the recent outcomes that p may see, newest first.
func (d *Desk) History(ctx context.Context, p Person) ([]Outcome, error) {
	entries, err := d.Store.List(ctx, history)
	outcomes := []Outcome{}
	for _, raw := range entries {
		var o Outcome
		if decode(raw, &o) == nil && p.maySee(o.Summary) {
			outcomes = append(outcomes, o)
		}
	}
	slices.SortFunc(outcomes, func(a, b Outcome) int { return b.Decided.Compare(a.Decided) })
	return outcomes, err
}
