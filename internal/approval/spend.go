package approval

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/postern-proxy/postern/internal/audit"
	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/internal/telemetry"
)

// Run is a spent approval: the right to send one call, once.
type Run struct {
	// Arguments are the stored bytes that the person saw. Send these.
	Arguments json.RawMessage

	desk   *Desk
	detail Detail
}

// Note puts the approval in the call's record, so that its result is recorded with it.
func (r *Run) Note(record *telemetry.Record) {
	record.Write = telemetry.Write{Caller: r.detail.Caller, Sent: true, Digest: string(r.detail.Digest), Person: r.detail.Person}
}

// Spend uses up a Ticket. Give it the request made afresh: the caller
// identified again under the current policy, the pin checked again, and the
// target read again. Once it returns a Run, the record says that the call was sent.
func (d *Desk) Spend(ctx context.Context, t *Ticket, now Request) (*Run, error) {
	f := t.filed
	detail, err := d.detail(ctx, f)
	if errors.Is(err, ErrNotFound) {
		return nil, errSpent()
	} else if err != nil {
		return nil, err
	}
	call, err := detail.Call()
	if err != nil {
		return nil, err
	}
	if err := f.stillHolds(now); err != nil {
		_, _ = d.remove(ctx, f)
		return nil, err
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if spent, err := d.remove(ctx, f); err != nil {
		return nil, err
	} else if !spent {
		return nil, errSpent()
	}
	detail.Status = Sent
	entry := f.entry(audit.Sent)
	entry.CallID = now.CallID
	if err := d.Audit.Commit(ctx, entry); err != nil {
		return nil, err
	}
	return &Run{Arguments: call.Arguments, desk: d, detail: detail}, nil
}

func (f filed) stillHolds(now Request) error {
	approver := Person{Name: f.Person, Owner: f.ByOwner}
	switch {
	case f.Status != Approved || !time.Now().Before(f.Expires) || time.Since(f.Decided) >= approvalLifetime:
		return errSpent()
	case now.identity() != f.identity || !approver.MayApprove(now.Grant.Caller().Approvers()):
		return &refusal.Error{Code: refusal.ApprovalRequired, What: "this call did not run: the policy or the tool has changed since it was approved"}
	case DigestOf(now.canonical(f.Expires)) != f.Digest:
		return ErrTargetChanged
	}
	return nil
}
