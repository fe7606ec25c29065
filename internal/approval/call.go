// Package approval lets a person approve one exact call, once.
//
// A call is filed under what makes it the same call, so that retries find it.
// What the person approves is the SHA-256 of its canonical JSON. Just before
// the call is sent, that digest is computed afresh, and the approval is taken
// out of the store in one atomic step. Nothing ever puts it back.
package approval

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"time"

	"github.com/postern-proxy/postern/rules"
)

const formatVersion = 1

// Digest is a SHA-256 in hex.
type Digest string

// DigestOf returns the digest of data.
func DigestOf(data []byte) Digest {
	sum := sha256.Sum256(data)
	return Digest(hex.EncodeToString(sum[:]))
}

// Call is what a person approves. Its fields are in the order of their keys, which makes its JSON canonical.
type Call struct {
	// Action is a tool's real name or an HTTP method.
	Action string `json:"action"`
	// Arguments are canonical JSON, and all that is sent is built from them.
	Arguments json.RawMessage `json:"arguments"`
	Caller    string          `json:"caller"`
	Class     rules.Risk      `json:"class"`
	Expires   time.Time       `json:"expires"`
	// Pin is the tool's, or empty for a plain HTTP call.
	Pin       string `json:"pin"`
	Policy    string `json:"policy"`
	Preview   Digest `json:"preview"`
	Route     string `json:"route"`
	Sandbox   string `json:"sandbox"`
	State     Digest `json:"state"`
	Target    string `json:"target"`
	Version   int    `json:"v"`
	Workspace string `json:"workspace"`
}

// Preview shows what a call will change. Both texts are hostile.
type Preview struct {
	// Before is the target's state now, if that can be read.
	Before *string `json:"before,omitempty"`
	// Proposed is the content that the call puts in its place, if that is known.
	Proposed *string `json:"proposed,omitempty"`
}

// Request is a call that needs a person, as it stands now.
type Request struct {
	// Policy and Grant say who is calling, on which route, and who may approve.
	Policy *rules.Policy
	Grant  *rules.Grant
	// CallID ties the record to the log line.
	CallID string

	Action, Target, Pin string
	Class               rules.Risk
	Arguments           json.RawMessage
	Preview             Preview
	// State is the digest of the target's state, or empty if that is not known.
	State Digest
}

// call is the request as it is filed, less what depends on when that happens.
func (r Request) call() Call {
	caller := r.Grant.Caller()
	return Call{
		Action: r.Action, Arguments: r.Arguments, Caller: caller.ID(), Class: r.Class, Pin: r.Pin, Policy: r.Policy.Version(),
		Route: r.Grant.Route().Name(), Sandbox: caller.Name(), Target: r.Target, Version: formatVersion, Workspace: string(caller.Workspace()),
	}
}

// identity is the same for a call and its retries.
func (r Request) identity() string { return string(DigestOf(encode(r.call()))) }

// canonical returns the bytes whose digest a person approves.
func (r Request) canonical(expires time.Time) []byte {
	call := r.call()
	call.Expires, call.Preview, call.State = expires.UTC(), DigestOf(encode(r.Preview)), r.State
	return encode(call)
}

// Status is where a filed call stands.
type Status string

// The statuses. A call that is spent has left the store, and lives on in the history.
const (
	Pending  Status = "pending"
	Approved Status = "approved"
	Denied   Status = "denied"
	Sent     Status = "sent"
)

// Summary is a filed call without its arguments.
type Summary struct {
	// ID is the start of Digest.
	ID        string     `json:"id"`
	Digest    Digest     `json:"digest"`
	Status    Status     `json:"status"`
	Sandbox   string     `json:"sandbox"`
	Caller    string     `json:"caller"`
	Route     string     `json:"route"`
	Action    string     `json:"action"`
	Class     rules.Risk `json:"class"`
	Approvers []string   `json:"approvers,omitempty"`
	Filed     time.Time  `json:"filed"`
	Expires   time.Time  `json:"expires"`
	Person    string     `json:"person,omitempty"`
	Decided   time.Time  `json:"decided,omitzero"`
}

// Detail is all that an approver sees.
type Detail struct {
	Summary
	// Canonical is the JSON of a Call, and Digest is its SHA-256.
	Canonical string  `json:"canonical"`
	Preview   Preview `json:"preview"`
}

// Call decodes the canonical bytes.
func (d Detail) Call() (call Call, err error) {
	err = json.Unmarshal([]byte(d.Canonical), &call)
	return call, err
}
