package approval

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"sync/atomic"
	"time"

	"github.com/postern-proxy/postern/internal/audit"
	"github.com/postern-proxy/postern/internal/budget"
	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/internal/store"
)

const (
	pendingLifetime  = 15 * time.Minute
	approvalLifetime = 5 * time.Minute
	denialLifetime   = time.Hour
	// filingTime is far longer than the store takes between a call's summary and its detail.
	filingTime = 15 * time.Second
	// A held call asks the store, since its decision may be made on another replica.
	pollInterval = 50 * time.Millisecond
	idLength     = 16
)

var (
	// summaries holds every sandbox's Summary under its call's identity. It decides what may run.
	summaries = store.Shelf{Space: &store.Space{Name: "approval.v1", PerOwner: 1 << 17, Fragile: true}}
	// details holds each Detail under its digest, and so caps a sandbox's waiting calls.
	details = &store.Space{Name: "approval-detail.v1", PerOwner: 16, Fragile: true}
)

// Desk is where calls wait for people. It is safe for concurrent use.
type Desk struct {
	Store store.Store
	Audit *audit.Log
	// Notify, if set, hears of each newly filed call, and must not block.
	Notify func(Summary)

	draining atomic.Bool

	room budget.Room
}

// filed is a Summary as the store has it.
type filed struct {
	Summary
	// State is the Call's, kept here so that a retry need not load the arguments.
	State Digest `json:"state"`
	// ByOwner is true if the person who decided runs Postern.
	ByOwner bool `json:"by_owner,omitempty"`
	// Size is that of the Detail, in bytes.
	Size int `json:"size,omitempty"`

	identity string
	raw      []byte
}

// Ticket is an approval that has not been spent.
type Ticket struct{ filed filed }

// Drain cuts every hold short, now and from now on. The calls stay filed.
func (d *Desk) Drain() { d.draining.Store(true) }

// Ask files a call unless an identical one is filed, and waits up to the
// policy's hold for a decision. Without a Ticket, the error is a refusal or ctx's own.
func (d *Desk) Ask(ctx context.Context, r Request) (*Ticket, error) {
	f, err := d.findOrFile(ctx, r)
	if err != nil {
		return nil, err
	}
	hold, poll := time.NewTimer(r.Policy.Settings().Approvals.Hold), time.NewTicker(pollInterval)
	defer hold.Stop()
	defer poll.Stop()
	for waiting := f.Summary; ; {
		switch {
		case f.Digest != waiting.Digest:
			return nil, errSpent()
		case f.Status == Approved:
			return &Ticket{f}, nil
		case f.Status == Denied:
			return nil, errDenied()
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-hold.C:
			return nil, &refusal.Error{
				Code: refusal.ApprovalRequired, Approval: f.ID,
				What: "this call did not run: it waits for a person as approval " + f.ID + "; once that is given, send the identical call again",
			}
		case <-poll.C:
			if d.draining.Load() {
				hold.Reset(0)
			}
		}
		if f, err = d.load(ctx, f.identity); err != nil {
			return nil, err
		}
	}
}

func errDenied() error {
	return &refusal.Error{Code: refusal.ApprovalDenied, What: "a person denied this call, so it did not run"}
}

func errSpent() error {
	return &refusal.Error{Code: refusal.ApprovalRequired, What: "this call did not run: its approval has expired, or an identical call has used it"}
}

// ErrTargetChanged refuses a call whose precondition no longer holds.
var ErrTargetChanged = &refusal.Error{Code: refusal.TargetChanged, What: "this call did not run: what it would change is no longer as the approver saw it"}

func (d *Desk) findOrFile(ctx context.Context, r Request) (filed, error) {
	if !json.Valid(r.Arguments) {
		return filed{}, &refusal.Error{Code: refusal.ArgumentsInvalid, What: "the arguments are not JSON"}
	}
	identity := r.identity()
	for ctx.Err() == nil {
		f, err := d.load(ctx, identity)
		if err != nil || f.raw != nil && (f.State == r.State || f.Status == Denied) {
			return f, err
		}
		if f.raw == nil {
			if f, err = d.file(ctx, r, identity); err != nil || f.raw != nil {
				return f, err
			}
			continue
		}
		// The target has changed, so what was filed can never run.
		if removed, err := d.remove(ctx, f); err != nil {
			return f, err
		} else if removed && f.Status == Approved {
			return f, ErrTargetChanged
		}
	}
	return filed{}, ctx.Err()
}

// file returns the zero value if an identical call was quicker.
func (d *Desk) file(ctx context.Context, r Request, identity string) (filed, error) {
	now := time.Now().UTC()
	expires := now.Add(pendingLifetime) // to the nanosecond, so that no two filings share a digest
	canonical, caller := r.canonical(expires), r.Grant.Caller()
	digest := DigestOf(canonical)
	f := filed{identity: identity, State: r.State, Summary: Summary{
		ID: string(digest[:idLength]), Digest: digest, Status: Pending, Sandbox: caller.Name(), Caller: caller.ID(),
		Route: r.Grant.Route().Name(), Action: r.Action, Class: r.Class, Approvers: caller.Approvers(), Filed: now, Expires: expires,
	}}
	detail := encode(Detail{Summary: f.Summary, Canonical: string(canonical), Preview: r.Preview})
	f.Size = len(detail)
	f.raw = encode(f)
	won, err := d.Store.Swap(ctx, summaries, identity, nil, f.raw, pendingLifetime)
	if err == nil && won {
		if err = d.keep(ctx, f, detail); err != nil {
			_, _ = d.remove(context.WithoutCancel(ctx), f)
		}
	}
	if errors.Is(err, store.ErrFull) {
		err = &refusal.Error{Code: refusal.RateLimited, What: "this call did not run: too many of this sandbox's calls are waiting for a person"}
	}
	if err != nil || !won {
		return filed{}, err
	}
	entry := f.entry(audit.Requested)
	entry.CallID = r.CallID
	d.Audit.Append(entry)
	if d.Notify != nil {
		d.Notify(f.Summary)
	}
	return f, nil
}

// load returns a value with no raw bytes if nothing is filed.
func (d *Desk) load(ctx context.Context, identity string) (filed, error) {
	raw, err := d.Store.Get(ctx, summaries, identity)
	if err != nil || raw == nil {
		return filed{identity: identity}, err
	}
	return decodeFiled(identity, raw)
}

func decodeFiled(identity string, raw []byte) (filed, error) {
	f := filed{identity: identity, raw: raw}
	err := decode(raw, &f)
	return f, err
}

// remove reports whether it was this call that took f out of the store.
func (d *Desk) remove(ctx context.Context, f filed) (bool, error) {
	removed, err := d.Store.Swap(ctx, summaries, f.identity, f.raw, nil, 0)
	if removed {
		d.dropDetail(ctx, f)
	}
	return removed, err
}

// dropDetail frees the sandbox's place. If that fails, the detail expires by itself.
func (d *Desk) dropDetail(ctx context.Context, f filed) {
	if raw, _ := d.Store.Get(ctx, f.shelf(), string(f.Digest)); raw != nil {
		_, _ = d.Store.Swap(ctx, f.shelf(), string(f.Digest), raw, nil, 0)
	}
}

func (s Summary) shelf() store.Shelf { return store.Shelf{Space: details, Owner: s.Caller} }

func (s Summary) entry(event audit.Event) audit.Entry {
	return audit.Entry{
		Event: event, Sandbox: s.Sandbox, Caller: s.Caller, Route: s.Route, Action: s.Action,
		Class: s.Class, Digest: string(s.Digest), Person: s.Person,
	}
}

// stored is what the desk keeps as JSON.
type stored interface {
	Call | Preview | filed | Detail | Outcome
}

func encode[T stored](value T) []byte {
	var data bytes.Buffer
	encoder := json.NewEncoder(&data)
	encoder.SetEscapeHTML(false) // the arguments must stay the bytes that they are
	_ = encoder.Encode(value)    // it fails for arguments that are not JSON, which are never filed
	return bytes.TrimSuffix(data.Bytes(), []byte("\n"))
}

func decode[T stored](data []byte, into *T) error {
	if json.Unmarshal(data, into) != nil {
		return &refusal.Error{Code: refusal.StoreUnavailable, What: "the approval could not be read", Cause: "an approval in the store is damaged"}
	}
	return nil
}
