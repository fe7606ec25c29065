package toolgate

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"time"

	"github.com/postern-proxy/postern/internal/approval"
	"github.com/postern-proxy/postern/internal/mcp"
	"github.com/postern-proxy/postern/internal/store"
	"github.com/postern-proxy/postern/internal/telemetry"
)

const (
	inputRequired    = "input_required"
	continuationLife = 5 * time.Minute
)

var continuationSpace = &store.Space{Name: "continuation.v1", PerOwner: 16, Evicts: true, Fragile: true}

// continuation lets a client answer, once, the input_required that a server gave to an approved call.
type continuation struct {
	Tool      string          `json:"tool"`
	Pin       string          `json:"pin"`
	Arguments []byte          `json:"arguments"`
	Policy    string          `json:"policy"`
	State     approval.Digest `json:"state"`
	Asked     []string        `json:"asked"`
	Digest    string          `json:"digest"`
	Person    string          `json:"person"`
	// CallID tells a continuation from the next of the same call.
	CallID string `json:"call"`
}

func errNoContinuation() error {
	return errNotAllowed("a call that is not a read takes inputResponses and requestState only once, in answer to its own input_required", "")
}

func (x *exchange) continues() bool {
	return x.message.Params["inputResponses"] != nil || x.message.Params["requestState"] != nil
}

// continuationID covers the call as the client wrote it, since it repeats that: a handle or an approval's id may be gone by then.
func (x *exchange) continuationID(requestState any) string {
	return x.digest(string(mcp.Append(nil, []any{x.message.Params["name"], x.message.Params["arguments"], requestState})))
}

func (x *exchange) allowContinuation(result mcp.Object) error {
	entry, err := json.Marshal(continuation{
		Tool: x.sent.tool.Name, Pin: x.sent.tool.Pin.String(), Arguments: mcp.Append(nil, x.sent.arguments),
		Policy: x.Policy.Version(), State: x.sent.state, Asked: slices.Sorted(maps.Keys(result.Object("inputRequests"))),
		Digest: x.Record.Write.Digest, Person: x.Record.Write.Person, CallID: x.Record.ID.String(),
	})
	if err != nil {
		return err
	}
	return x.store.Put(x.r.Context(), x.shelf(continuationSpace), store.Entries{x.continuationID(result["requestState"]): entry}, continuationLife)
}

// takeContinuation uses up the one that the call answers. It returns nil if there is none, as for a read.
func (x *exchange) takeContinuation() (*continuation, error) {
	if !x.continues() {
		return nil, nil
	}
	ctx, shelf, id := x.r.Context(), x.shelf(continuationSpace), x.continuationID(x.message.Params["requestState"])
	entry, err := x.store.Get(ctx, shelf, id)
	if entry == nil {
		return nil, err
	}
	var c continuation
	if json.Unmarshal(entry, &c) != nil || !c.takes(x.message.Params["inputResponses"]) {
		return nil, errNoContinuation()
	}
	if won, err := x.store.Swap(ctx, shelf, id, entry, nil, 0); err != nil || !won {
		return nil, cmp.Or(err, errNoContinuation())
	}
	return &c, nil
}

// takes reports whether responses answer only what the server asked.
func (c continuation) takes(responses any) bool {
	named, isObject := responses.(map[string]any)
	for name := range named {
		if _, asked := slices.BinarySearch(c.Asked, name); !asked {
			return false
		}
	}
	return isObject || responses == nil
}

// proceed sends an approved call again with the client's input, under the checks of its first sending.
func (x *exchange) proceed(c *continuation) error {
	a, err := x.restore(c.Tool, c.Pin, c.Arguments)
	if err != nil {
		return err
	}
	if err := x.checkArguments(a); err != nil {
		return err
	}
	now, err := x.recheck(&a)
	switch {
	case err != nil:
		return err
	case x.Policy.Version() != c.Policy:
		return errNoContinuation()
	case now.State != c.State:
		return approval.ErrTargetChanged
	}
	x.Record.Enter(telemetry.Approval)
	x.Record.Write = telemetry.Write{Caller: x.Grant.Caller().ID(), Digest: c.Digest, Person: c.Person}
	if err := x.gate.desk.Audit.Sending(x.r.Context(), x.Record); err != nil {
		return err
	}
	x.sent = &write{action: a, state: c.State}
	return x.sendStored(c.Arguments)
}
