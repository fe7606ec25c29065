// Package telemetry turns each call into one log line and a few metrics.
//
// A Record has no field for a path, query, header, body or error text, so none can be logged by mistake.
package telemetry

import (
	"encoding/binary"
	"encoding/hex"
	"math/rand/v2"
	"net/netip"
	"time"

	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/rules"
)

// Event says what a Record is about.
type Event string

// The events.
const (
	Call       Event = "call"
	Connection Event = "connection" // dropped before any request, such as by a failed handshake
	DNS        Event = "dns"        // a name that the sandbox's DNS refused

	SandboxAdded   Event = "sandbox_added"
	SandboxRemoved Event = "sandbox_removed"
)

// Stage is a step of a call.
type Stage uint8

// The stages, in a call's order.
const (
	Route      Stage = iota // caller, target and route
	Gate                    // the tool gate's own work
	Approval                // the wait for a person, and the audit record
	Connect                 // lookup, dial and handshake, or the pool
	Credential              // the file or Vault read
	Origin                  // from sending the request to the answer's head
	Body                    // the answer's body
	stageCount
)

var stageNames = [stageCount]string{"route", "gate", "approval", "connect", "credential", "origin", "body"}

func (s Stage) String() string { return stageNames[s] }

// ID ties a refusal that a sandbox saw to its log line. It grants nothing.
type ID uint64

func (id ID) String() string { return string(id.append(nil)) }

func (id ID) append(b []byte) []byte {
	var raw [8]byte
	binary.BigEndian.PutUint64(raw[:], uint64(id))
	return hex.AppendEncode(b, raw[:])
}

// Record is all that Postern tells of one event.
type Record struct {
	Event   Event
	ID      ID
	Start   time.Time
	Source  netip.Addr
	Sandbox string
	Route   string
	Target  rules.Target
	Method  string
	Status  int
	Refusal refusal.Code
	// Cause is a fixed phrase that says why the event ended badly.
	Cause string
	// Key is the config key that would change a refusal, and RedirectTo the host of a refused redirect.
	Key, RedirectTo string
	// Tool is a pinned tool's name, from the lock file and never from a sandbox.
	Tool  string
	Class rules.Risk
	Write Write

	RequestBytes, ResponseBytes int64
	Keyed                       bool
	VaultVersion                int

	Duration time.Duration
	// Stage is the last one that the call entered.
	Stage  Stage
	Stages [stageCount]time.Duration
}

// Write is what the audit record needs to know of a call that is not a read. It is zero for a read.
type Write struct {
	Caller string
	// Sent is true once the record says that the call goes out.
	Sent bool
	// Digest and Person are its approval's, if it had one.
	Digest, Person string
}

// Begin starts the record of an event.
func Begin(event Event, source netip.Addr) Record {
	return Record{Event: event, ID: ID(rand.Uint64()), Start: time.Now(), Source: source}
}

// Refuse notes why the event was refused.
func (r *Record) Refuse(err *refusal.Error) {
	r.Refusal, r.Cause, r.Key, r.RedirectTo = err.Code, err.Cause, err.Key, err.RedirectTo
}

// Enter ends the current stage and starts another.
func (r *Record) Enter(next Stage) {
	elapsed := time.Since(r.Start)
	r.Stages[r.Stage] += elapsed - r.Duration
	r.Stage, r.Duration = next, elapsed
}

// End stops the clock.
func (r *Record) End() { r.Enter(r.Stage) }
