package toolgate

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/postern-proxy/postern/internal/approval"
	"github.com/postern-proxy/postern/internal/mcp"
	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/internal/telemetry"
	"github.com/postern-proxy/postern/rules"
)

// write is a call that has been let through, and is not a read.
type write struct {
	action
	state approval.Digest
	run   *approval.Run // nil for a continuation
	// result is a fixed phrase for the history.
	result string
}

// write sends a call once a person has approved it, and as they saw it.
func (x *exchange) write(a action) error {
	desk := x.gate.desk
	if desk == nil {
		return &refusal.Error{
			Code: refusal.ApprovalRequired, Key: "routes[].mcp.overrides",
			What: "the tool's class is " + string(a.tool.Class) + " and this gate has nobody to ask, so it did not run",
		}
	}
	if x.continues() {
		return errNoContinuation()
	}
	state, err := x.readState(a)
	if err != nil {
		return err
	}
	if before := state.preview.Before; before != nil {
		if err := x.keep(x.kept.Size() + len(*before)); err != nil {
			return err
		}
	}
	ticket, err := x.hold(x.approvalRequest(a, state))
	if err != nil {
		return err
	}
	now, err := x.recheck(&a)
	if err != nil {
		return err
	}
	x.Record.Enter(telemetry.Approval)
	run, err := desk.Spend(x.r.Context(), ticket, now)
	if err != nil {
		return err
	}
	run.Note(x.Record)
	x.sent = &write{action: a, state: now.State, run: run}
	return x.sendStored(run.Arguments)
}

func (x *exchange) approvalRequest(a action, s state) approval.Request {
	target := "local server " + x.route.Name()
	if x.route.Server() == nil {
		target = x.Grant.URL()
	}
	return approval.Request{
		Policy: x.Policy, Grant: x.Grant, CallID: x.Record.ID.String(),
		Action: a.tool.Name, Target: target, Pin: a.tool.Pin.String(), Class: a.tool.Class,
		Arguments: mcp.Append(nil, a.arguments), State: s.digest, Preview: s.preview,
	}
}

// recheck describes a call afresh, from nothing that was learned before a person saw it.
func (x *exchange) recheck(a *action) (now approval.Request, err error) {
	if err := x.renew(a); err != nil {
		return now, err
	}
	if err := x.checkPinAsWriter(a.tool); err != nil {
		return now, err
	}
	state, err := x.readState(*a)
	if err != nil {
		return now, err
	}
	// The server may have taken its time.
	if err := x.renew(a); err != nil {
		return now, err
	}
	return x.approvalRequest(*a, state), x.checkWanted(x.r.Context())
}

// renew moves the call under the policy that is in force now.
func (x *exchange) renew(a *action) error {
	policy, grant, err := x.Renew()
	if err != nil {
		return err
	}
	server, err := x.gate.pinsFor(policy).serverFor(grant.Route())
	if err != nil {
		return err
	}
	tool, err := server.pinned(a.tool.Name, a.tool.Pin.String())
	if err == nil {
		x.Policy, x.Grant, x.server, a.tool = policy, grant, server, tool
	}
	return err
}

// sendStored builds the request from the approved bytes. Of the client's _meta, only the protocol's own keys go along.
func (x *exchange) sendStored(stored []byte) error {
	x.Record.Enter(telemetry.Gate)
	arguments, err := innerArguments(string(stored))
	if err != nil {
		return err
	}
	params := pick(x.message.Params, "inputResponses", "requestState")
	if meta := protocolMeta(x.message); len(meta) > 0 {
		params["_meta"] = map[string]any(meta)
	}
	return x.send(action{x.sent.tool, arguments}, params)
}

// noteAnswer sees the server's answer to a write before the client does.
func (x *exchange) noteAnswer(m *mcp.Message) error {
	switch {
	case m.Error != nil || m.Result["isError"] == true:
		x.sent.result = "error"
	case m.Result.Text("resultType") == inputRequired:
		x.sent.result = inputRequired
		return x.allowContinuation(m.Result)
	default:
		x.sent.result = "ok"
	}
	return nil
}

// finish reads the target again for the history, even if the client has gone.
func (x *exchange) finish() {
	x.link.room.Release()
	x.r, x.began = x.r.WithContext(context.WithoutCancel(x.r.Context())), time.Now()
	after, _ := x.readState(x.sent.action) // the history then has no diff
	x.sent.run.Finish(x.r.Context(), cmp.Or(string(x.Record.Refusal), x.sent.result, "no answer"), after.preview.Before)
}

// recall finds the call that a client resumes by its approval's id.
func (x *exchange) recall(id string) (action, error) {
	unknown := &refusal.Error{Code: refusal.ApprovalRequired, What: "nothing ran: this approval is unknown, has expired or has been used"}
	if x.gate.desk == nil {
		return action{}, unknown
	}
	call, err := x.gate.desk.Recall(x.r.Context(), x.Grant.Caller().ID(), id)
	if errors.Is(err, approval.ErrNotFound) || err == nil && call.Route != x.route.Name() {
		return action{}, unknown
	} else if err != nil {
		return action{}, err
	}
	return x.restore(call.Action, call.Pin, call.Arguments)
}

// restore makes an action from what the store has of it.
func (x *exchange) restore(name, pin string, stored []byte) (action, error) {
	tool, err := x.pinned(name, pin)
	if err != nil {
		return action{}, err
	}
	x.note(tool)
	arguments, err := innerArguments(string(stored))
	return action{tool, arguments}, err
}

// triesToWrite reports whether the request is a tool call that is not known to be a read.
func (x *exchange) triesToWrite() bool {
	return x.Record.Class != rules.Read && x.message != nil && x.message.Method == methodCall && !x.findsActions()
}
