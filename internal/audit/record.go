package audit

import (
	"cmp"
	"context"

	"github.com/postern-proxy/postern/internal/telemetry"
)

// Sending records, durably, that a write which needs no approval is about to go out.
func (l *Log) Sending(ctx context.Context, r *telemetry.Record) error {
	err := l.Commit(ctx, entryOf(Sent, r))
	r.Write.Sent = err == nil
	return err
}

// Observe records how a sandbox's write ended. It ignores every other record.
func (l *Log) Observe(r *telemetry.Record) {
	switch {
	case r.Write.Sent:
		l.Append(entryOf(Result, r))
	case r.Write.Caller != "":
		l.Append(entryOf(Refused, r))
	}
}

func entryOf(event Event, r *telemetry.Record) Entry {
	return Entry{
		Event: event, CallID: r.ID.String(), Sandbox: r.Sandbox, Caller: r.Write.Caller, Route: r.Route, Host: r.Target.Host.String(),
		Action: cmp.Or(r.Tool, telemetry.LoggedMethod(r.Method)), Class: r.Class,
		Digest: r.Write.Digest, Person: r.Write.Person, Status: r.Status, Code: r.Refusal,
	}
}
