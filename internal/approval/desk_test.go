package approval_test

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/postern-proxy/postern/internal/approval"
	"github.com/postern-proxy/postern/internal/audit"
	"github.com/postern-proxy/postern/internal/budget"
	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/internal/store"
	"github.com/postern-proxy/postern/rules"
)

const config = `
routes: [{host: a.test, confirm: POST}]
sandboxes: [{name: ci, from: 10.0.0.0/24, approvers: [ops@example.com]}]
`

var ops = approval.Person{Name: "Ops@example.com"}

type office struct {
	*testing.T
	*approval.Desk
}

func inOffice(t *testing.T, test func(office)) {
	synctest.Test(t, func(t *testing.T) {
		desk := &approval.Desk{Store: new(store.Memory), Audit: audit.Open(t.TempDir())}
		defer desk.Audit.Close()
		test(office{t, desk})
	})
}

func (o office) request(config, source string) approval.Request {
	policy, err := rules.Parse([]byte(config), "/")
	o.want(err, "")
	grant, err := policy.DecideURL(netip.MustParseAddr(source), "POST", "https://a.test")
	o.want(err, "")
	return approval.Request{Policy: policy, Grant: grant, Class: rules.Unknown, Action: "write", Pin: "pin", State: "state", Arguments: []byte(`{"a":"<1>"}`)}
}

func (o office) want(err error, code refusal.Code) {
	o.Helper()
	if refusal.CodeOf(err) != code || code == "" && err != nil {
		o.Fatalf("got %v, want %q", err, code)
	}
}

// try asks as one request and spends as another, which is the same unless something changed meanwhile.
func (o office) try(asked, now approval.Request) error {
	ticket, err := o.Ask(o.Context(), asked)
	if err != nil {
		return err
	}
	run, err := o.Spend(o.Context(), ticket, now)
	if err == nil && string(run.Arguments) != string(asked.Arguments) {
		return fmt.Errorf("the stored arguments are %s", run.Arguments)
	}
	return err
}

// file returns the id under which a call waits.
func (o office) file(r approval.Request) string {
	o.Helper()
	err := o.try(r, r)
	o.want(err, refusal.ApprovalRequired)
	refused, _ := errors.AsType[*refusal.Error](err)
	return refused.Approval
}

func (o office) decide(r approval.Request, approve bool) {
	o.Helper()
	_, err := o.Decide(o.Context(), ops, o.file(r), approve)
	o.want(err, "")
}

func TestAnApprovalWorksOnceAndForFiveMinutes(t *testing.T) {
	inOffice(t, func(o office) {
		r := o.request(config, "10.0.0.1")
		o.decide(r, true)
		time.Sleep(5*time.Minute - time.Second)
		o.want(o.try(r, r), "")
		o.decide(r, true) // which finds that it must wait again
		time.Sleep(5 * time.Minute)
		o.want(o.try(r, r), refusal.ApprovalRequired)
	})
}

func TestAnApprovalIsOfOneExactCall(t *testing.T) {
	inOffice(t, func(o office) {
		r := o.request(config, "10.0.0.1")
		argument, pin, state, preview := r, r, r, r
		argument.Arguments, pin.Pin, state.State, preview.Preview.Before = []byte(`{"a":"<2>"}`), "other", "other", new("other")
		others := []approval.Request{argument, pin, o.request(config, "10.0.0.2"), o.request(config+"observe: true", "10.0.0.1")}
		for _, other := range others {
			o.decide(r, true)
			o.want(o.try(other, other), refusal.ApprovalRequired)
			o.want(o.try(r, other), refusal.ApprovalRequired)
		}
		for _, attempt := range [][2]approval.Request{{state, state}, {r, state}, {r, preview}} {
			o.decide(r, true)
			o.want(o.try(attempt[0], attempt[1]), refusal.TargetChanged)
		}
		o.decide(r, true)
		o.want(o.try(r, r), "")
	})
}

func TestADenialIsRememberedAndFinal(t *testing.T) {
	inOffice(t, func(o office) {
		r := o.request(config, "10.0.0.1")
		id := o.file(r)
		o.decide(r, false)
		if _, err := o.Decide(o.Context(), ops, id, true); !errors.Is(err, approval.ErrNotFound) {
			t.Errorf("approving a denied call: %v", err)
		}
		r.State = "other"
		o.want(o.try(r, r), refusal.ApprovalDenied)
	})
}

func TestJustAnApproverDecidesAndSees(t *testing.T) {
	inOffice(t, func(o office) {
		id := o.file(o.request(config, "10.0.0.1"))
		for _, p := range []approval.Person{{}, {Name: "other@example.com"}, {Name: "root", Owner: true}} {
			pending, _ := o.Pending(o.Context(), p)
			if _, err := o.Decide(o.Context(), p, id, true); !errors.Is(err, approval.ErrNotApprover) || (len(pending) > 0) != p.Owner {
				t.Errorf("%v sees %d and got %v", p, len(pending), err)
			}
		}
		if _, err := o.Recall(o.Context(), "ci@10.0.0.2", id); !errors.Is(err, approval.ErrNotFound) {
			t.Errorf("another sandbox recalled the call: %v", err)
		}
		detail, err := o.Show(o.Context(), ops, id)
		if err != nil || approval.DigestOf([]byte(detail.Canonical)) != detail.Digest {
			t.Error(detail, err)
		}
	})
}

func TestFiftyHeldCallsMergeAndOneRuns(t *testing.T) {
	inOffice(t, func(o office) {
		r := o.request(config, "10.0.0.1")
		var ran atomic.Int32
		var calls sync.WaitGroup
		for range 50 {
			calls.Go(func() {
				if o.try(r, r) == nil {
					ran.Add(1)
				}
			})
		}
		synctest.Wait()
		pending, _ := o.Pending(o.Context(), ops)
		_, err := o.Decide(o.Context(), ops, pending[0].ID, true)
		if calls.Wait(); len(pending) != 1 || err != nil || ran.Load() != 1 {
			t.Errorf("%d were pending and %d ran: %v", len(pending), ran.Load(), err)
		}
	})
}

func TestWaitingCallsAreCappedForEachSandbox(t *testing.T) {
	inOffice(t, func(o office) {
		r := o.request(config, "10.0.0.1")
		for i := range 16 {
			r.Action = fmt.Sprint(i)
			o.file(r)
		}
		r.Action = "one more"
		o.want(o.try(r, r), refusal.RateLimited)
		o.file(o.request(config, "10.0.0.2"))
	})
}

func TestTheBytesThatWaitAreCapped(t *testing.T) {
	approval.SetWaitingRoom(t, budget.Size{Each: 150 << 10, Total: 250 << 10})
	inOffice(t, func(o office) {
		large := func(sandbox int, action string) approval.Request {
			r := o.request(config, fmt.Sprint("10.0.0.", sandbox))
			r.Action, r.Preview.Proposed = action, new(strings.Repeat("x", 100<<10))
			return r
		}
		first, second := large(1, "first"), large(1, "second")
		id := o.file(first)
		o.want(o.try(second, second), refusal.RateLimited)
		o.file(large(2, "first"))
		o.want(o.try(large(3, "first"), large(3, "first")), refusal.RateLimited)
		o.file(o.request(config, "10.0.0.1")) // a small call still has room
		_, err := o.Decide(o.Context(), ops, id, false)
		o.want(err, "")
		o.file(second)
	})
}

// deaf is a store whose answer to a change of an entry is lost.
type deaf struct{ store.Store }

func (d deaf) Swap(ctx context.Context, shelf store.Shelf, id string, old, value []byte, ttl time.Duration) (bool, error) {
	_, _ = d.Store.Swap(ctx, shelf, id, old, value, ttl)
	return false, &refusal.Error{Code: refusal.StoreUnavailable}
}

func TestADecisionThatMayHaveTakenEffectIsNotCalledVoid(t *testing.T) {
	inOffice(t, func(o office) {
		r, sound := o.request(config, "10.0.0.1"), o.Store
		id := o.file(r)
		o.Store = deaf{sound}
		if _, err := o.Decide(o.Context(), ops, id, true); err == nil || errors.Is(err, approval.ErrNotFound) {
			t.Errorf("the person is told: %v", err)
		}
		o.Store = sound
		o.want(o.try(r, r), "")
	})
}

func TestACallThatWasFiledHalfwayCanBeFiledAgain(t *testing.T) {
	inOffice(t, func(o office) {
		r, sound := o.request(config, "10.0.0.1"), o.Store
		o.Store = deaf{sound}
		o.want(o.try(r, r), refusal.StoreUnavailable)
		o.Store = sound
		half := o.file(r)
		time.Sleep(time.Minute)
		if _, err := o.Show(o.Context(), ops, half); !errors.Is(err, approval.ErrNotFound) {
			t.Errorf("a call with no arguments is shown: %v", err)
		}
		o.decide(r, true)
		o.want(o.try(r, r), "")
	})
}
