package toolgate

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/postern-proxy/postern/internal/approval"
	"github.com/postern-proxy/postern/internal/mcp"
	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/internal/store"
	"github.com/postern-proxy/postern/internal/telemetry"
	"github.com/postern-proxy/postern/rules"
)

const (
	cancelPoll = 100 * time.Millisecond
	// overtaking is how long before its call a cancellation may seem to arrive, on another connection or
	// by another replica's clock. An older one is for another call: clients with no session share their ids.
	overtaking = 5 * time.Second
)

// canceledSpace holds the time of each cancellation, under the digest of its request's id.
// A 2025 client leaves its POST open, and its notification may reach another replica.
var canceledSpace = &store.Space{Name: "canceled.v1", PerOwner: 1024, Evicts: true}

// hold waits for a person. That time does not count against the call's timeout.
func (x *exchange) hold(r approval.Request) (*approval.Ticket, error) {
	if err := x.checkWanted(x.r.Context()); err != nil {
		return nil, err
	}
	x.Record.Enter(telemetry.Approval)
	started := time.Now()
	ctx, cancel := context.WithCancelCause(x.r.Context())
	watched := make(chan struct{})
	go func() {
		defer close(watched)
		cancel(x.watchWanted(ctx))
	}()
	ticket, err := x.gate.desk.Ask(ctx, r)
	err = blame(ctx, err)
	cancel(nil)
	<-watched
	if err != nil {
		return nil, x.offerResume(err)
	}
	x.began = x.began.Add(time.Since(started))
	x.Record.Enter(telemetry.Gate)
	return ticket, nil
}

func (x *exchange) offerResume(err error) error {
	waiting, ok := errors.AsType[*refusal.Error](err)
	if !ok || waiting.Approval == "" || x.route.MCP().Expose != rules.Handles {
		return err
	}
	offer := *waiting
	offer.What += ", or call " + runAction + ` with {"approval":"` + waiting.Approval + `"}`
	return &offer
}

func (x *exchange) watchWanted(ctx context.Context) error {
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(cancelPoll):
		}
		if err := x.checkWanted(ctx); err != nil {
			return err
		}
	}
}

// checkWanted refuses a call that its client has canceled.
func (x *exchange) checkWanted(ctx context.Context) error {
	entry, err := x.store.Get(ctx, x.shelf(canceledSpace), x.idOf(x.message))
	if entry == nil {
		return cmp.Or(err, ctx.Err())
	}
	if at, err := time.Parse(time.RFC3339Nano, string(entry)); err == nil && x.arrived.Sub(at) > overtaking {
		return ctx.Err()
	}
	return &refusal.Error{Code: refusal.ApprovalRequired, What: "the client canceled this call, so it did not run", Cause: "the client canceled"}
}

// noteCancellation keeps a notifications/cancelled for whichever replica holds its call.
func (x *exchange) noteCancellation() error {
	id := x.idOf(&mcp.Message{ID: x.message.Params["requestId"]})
	now := time.Now().UTC().AppendFormat(nil, time.RFC3339Nano)
	return x.store.Put(context.WithoutCancel(x.r.Context()), x.shelf(canceledSpace), store.Entries{id: now}, pendingLife)
}
