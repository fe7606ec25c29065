package admin

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/postern-proxy/postern/internal/approval"
	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/internal/telemetry"
	"github.com/postern-proxy/postern/rules"
)

const ringSize = 128

// Recent keeps the latest log records.
type Recent struct {
	policy func() *rules.Policy
	// Refusals are kept apart, so that a busy sandbox's calls do not push them out.
	calls, refusals ring
}

// NewRecent shows each record to the owner, and to the approvers that the current policy gives its sandbox.
func NewRecent(policy func() *rules.Policy) *Recent { return &Recent{policy: policy} }

// ring has a lock for each place, so that calls do not wait for each other.
type ring struct {
	next   atomic.Uint64
	places [ringSize]struct {
		mu     sync.Mutex
		record telemetry.Record
	}
}

// Observe keeps a copy of a record. It does not allocate.
func (r *Recent) Observe(record *telemetry.Record) {
	into := &r.calls
	if record.Refusal != "" {
		into = &r.refusals
	}
	place := &into.places[into.next.Add(1)%ringSize]
	place.mu.Lock()
	place.record = *record
	place.mu.Unlock()
}

type recentCall struct {
	ID       string       `json:"id"`
	Start    time.Time    `json:"start"`
	Sandbox  shown        `json:"sandbox"`
	Route    shown        `json:"route"`
	Action   shown        `json:"action"`
	Host     shown        `json:"host"`
	Status   int          `json:"status"`
	Refusal  refusal.Code `json:"refusal"`
	Cause    shown        `json:"cause"`
	Duration int64        `json:"milliseconds"`
}

// seenBy returns the newest first.
func (r *Recent) seenBy(p approval.Person) []recentCall {
	calls := []recentCall{}
	if r == nil {
		return calls
	}
	for _, from := range []*ring{&r.calls, &r.refusals} {
		for i := range from.places {
			place := &from.places[i]
			place.mu.Lock()
			record := place.record
			place.mu.Unlock()
			if record.Event != "" && r.maySee(p, record.Sandbox) {
				calls = append(calls, recentCallOf(&record))
			}
		}
	}
	slices.SortFunc(calls, func(a, b recentCall) int { return b.Start.Compare(a.Start) })
	return calls
}

func (r *Recent) maySee(p approval.Person, sandbox string) bool {
	if p.Owner || sandbox == "" {
		return p.Owner
	}
	caller, err := r.policy().CallerNamed(sandbox)
	return err == nil && p.MayApprove(caller.Approvers())
}

func recentCallOf(r *telemetry.Record) recentCall {
	call := recentCall{
		ID: r.ID.String(), Start: r.Start, Sandbox: show(r.Sandbox), Route: show(r.Route), Action: shown(r.Event),
		Status: r.Status, Refusal: r.Refusal, Cause: show(r.Cause), Duration: r.Duration.Milliseconds(),
	}
	if r.Tool != "" {
		call.Action = show(r.Tool)
	} else if r.Method != "" {
		call.Action = show(telemetry.LoggedMethod(r.Method))
	}
	if r.Target.Host.IsValid() {
		call.Host = show(r.Target.Authority())
	}
	return call
}
