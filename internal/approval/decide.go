package approval

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/postern-proxy/postern/internal/audit"
)

// Person is someone who has proved who they are. The zero Person may see and decide nothing.
type Person struct {
	// Name is a user name on this machine, or a verified email address.
	Name string
	// Owner is true of the user who runs Postern.
	Owner bool
}

// MayApprove reports whether p is among a sandbox's approvers. With none listed, that is the owner.
func (p Person) MayApprove(approvers []string) bool {
	if len(approvers) == 0 {
		return p.Owner
	}
	return p.Name != "" && slices.ContainsFunc(approvers, func(name string) bool { return asciiLower(name) == asciiLower(p.Name) })
}

// asciiLower leaves other letters alone: Unicode folding would let the Kelvin sign pass for a k.
func asciiLower(s string) string {
	return strings.Map(func(r rune) rune {
		if 'A' <= r && r <= 'Z' {
			return r + 'a' - 'A'
		}
		return r
	}, s)
}

// maySee lets the owner, who could read the process's memory, see every call.
func (p Person) maySee(s Summary) bool { return p.Owner || p.MayApprove(s.Approvers) }

// The ways in which looking at or deciding a call can fail.
var (
	ErrNotFound    = errors.New("no such call is waiting: it may have expired, or been decided")
	ErrNotApprover = errors.New("you are not among this sandbox's approvers")
)

// Pending returns the waiting calls that p may see, oldest first.
func (d *Desk) Pending(ctx context.Context, p Person) ([]Summary, error) {
	all, err := d.all(ctx)
	pending := []Summary{}
	for _, f := range all {
		if f.Status == Pending && p.maySee(f.Summary) {
			pending = append(pending, f.Summary)
		}
	}
	slices.SortFunc(pending, func(a, b Summary) int { return a.Filed.Compare(b.Filed) })
	return pending, err
}

// Show returns a call that is waiting, or approved and not yet sent, by its id or whole digest.
func (d *Desk) Show(ctx context.Context, p Person, id string) (Detail, error) {
	f, err := d.find(ctx, id)
	if err != nil {
		return Detail{}, err
	}
	if !p.maySee(f.Summary) {
		return Detail{}, ErrNotFound
	}
	return d.detail(ctx, f)
}

// Recall returns a caller's own filed call, for a retry by id.
func (d *Desk) Recall(ctx context.Context, caller, id string) (Call, error) {
	f, err := d.find(ctx, id)
	if err != nil {
		return Call{}, err
	}
	if f.Caller != caller {
		return Call{}, ErrNotFound
	}
	if f.Status == Denied {
		return Call{}, errDenied()
	}
	detail, err := d.detail(ctx, f)
	if err != nil {
		return Call{}, err
	}
	return detail.Call()
}

// Decide approves or denies a waiting call. The decision is on disk before it takes effect.
func (d *Desk) Decide(ctx context.Context, p Person, id string, approve bool) (Summary, error) {
	f, err := d.find(ctx, id)
	switch {
	case err != nil:
		return Summary{}, err
	case !p.MayApprove(f.Approvers):
		return Summary{}, ErrNotApprover
	case f.Status != Pending:
		return Summary{}, ErrNotFound
	}
	detail, err := d.detail(ctx, f)
	if err != nil {
		return Summary{}, err
	}
	f.Person, f.ByOwner, f.Decided = p.Name, p.Owner, time.Now().UTC()
	event, lifetime := audit.Denied, denialLifetime
	if f.Status = Denied; approve {
		f.Status, event, lifetime = Approved, audit.Approved, min(approvalLifetime, time.Until(f.Expires))
	}
	ctx = context.WithoutCancel(ctx) // the line is written even if the person leaves, so the decision must follow it
	if err := d.Audit.Commit(ctx, f.entry(event)); err != nil {
		return Summary{}, err
	}
	if won, err := d.Store.Swap(ctx, summaries, f.identity, f.raw, encode(f), lifetime); err != nil {
		return Summary{}, err // the store may have taken it all the same
	} else if !won {
		d.Audit.Append(f.entry(audit.Void))
		return Summary{}, ErrNotFound
	}
	if !approve {
		detail.Summary = f.Summary
		d.dropDetail(ctx, f)
		d.remember(ctx, Outcome{Detail: detail})
	}
	return f.Summary, nil
}

// Forget voids all of a caller's approvals.
func (d *Desk) Forget(ctx context.Context, caller string) error {
	all, err := d.all(ctx)
	for _, f := range all {
		if f.Caller == caller {
			_, failed := d.remove(ctx, f)
			err = errors.Join(err, failed)
		}
	}
	return err
}

func (d *Desk) all(ctx context.Context) ([]filed, error) {
	entries, err := d.Store.List(ctx, summaries)
	if err != nil {
		return nil, err
	}
	var all []filed
	for identity, raw := range entries {
		f, err := decodeFiled(identity, raw)
		if err != nil {
			return nil, err
		}
		all = append(all, f)
	}
	return all, nil
}

func (d *Desk) find(ctx context.Context, id string) (filed, error) {
	all, err := d.all(ctx)
	if err != nil {
		return filed{}, err
	}
	i := slices.IndexFunc(all, func(f filed) bool { return f.ID == id || string(f.Digest) == id })
	if i < 0 {
		return filed{}, ErrNotFound
	}
	return all[i], nil
}

// detail returns nothing that does not hash to the digest on file.
func (d *Desk) detail(ctx context.Context, f filed) (Detail, error) {
	var detail Detail
	raw, err := d.Store.Get(ctx, f.shelf(), string(f.Digest))
	if err != nil {
		return detail, err
	}
	if raw == nil && f.Status == Pending && time.Since(f.Filed) > filingTime {
		_, _ = d.remove(ctx, f) // its filing was cut short, and retries would wait behind it until it expired
	}
	if raw == nil || decode(raw, &detail) != nil || DigestOf([]byte(detail.Canonical)) != f.Digest {
		return Detail{}, ErrNotFound
	}
	if call, err := detail.Call(); err != nil || call.Preview != DigestOf(encode(detail.Preview)) {
		return Detail{}, ErrNotFound
	}
	detail.Summary = f.Summary
	return detail, nil
}
