// Package audit keeps the record of every call that is not a read.
//
// The record is one file of JSON lines. Each line ends in the SHA-256 of its
// own bytes, which include the hash of the line before, so an edit, a gap or a
// reordering breaks the chain. An Entry has no field for a path or an argument.
package audit

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/rules"
)

// FileName is the record's name in the state folder.
const FileName = "audit.jsonl"

const (
	formatVersion = 1
	maxLine       = 16 << 10
	maxEntry      = maxLine / 2
	hashKey       = `,"hash":"`
)

// Event is what an Entry tells of.
type Event string

// The events.
const (
	Requested Event = "requested" // a call was filed for approval
	Approved  Event = "approved"
	Denied    Event = "denied"
	Void      Event = "void"    // the decision before it came too late to take effect
	Sent      Event = "sent"    // the call is about to go out
	Result    Event = "result"  // how a sent call ended
	Refused   Event = "refused" // the call never went out
	Omitted   Event = "omitted" // Count entries were left out, under a flood or while the file could not be written
)

// Entry is one event.
type Entry struct {
	Event   Event        `json:"event"`
	CallID  string       `json:"call,omitempty"`
	Sandbox string       `json:"sandbox,omitempty"`
	Caller  string       `json:"caller,omitempty"`
	Route   string       `json:"route,omitempty"`
	Host    string       `json:"host,omitempty"`
	Action  string       `json:"action,omitempty"` // an HTTP method or a tool's pinned name
	Class   rules.Risk   `json:"class,omitempty"`
	Digest  string       `json:"digest,omitempty"`
	Person  string       `json:"person,omitempty"`
	Status  int          `json:"status,omitempty"`
	Code    refusal.Code `json:"code,omitempty"`
	Count   int          `json:"count,omitempty"`
}

// Head is the end of a chain. The zero Head is that of an empty file.
type Head struct {
	Seq  uint64 `json:"seq"`
	Hash string `json:"hash"`
}

// link is a line without its own hash.
type link struct {
	Version int       `json:"v"`
	Seq     uint64    `json:"seq"`
	Time    time.Time `json:"time"`
	Entry
	Prev string `json:"prev"`
}

// fits reports whether e's line will be within maxLine. A caller's id can be as long as its JWT.
func (e Entry) fits() bool {
	const longestEscape = len(`\u0000`)
	if longestEscape*(len(e.Sandbox)+len(e.Caller)+len(e.Route)+len(e.Host)+len(e.Action)+len(e.Person)) <= maxEntry {
		return true
	}
	body, err := json.Marshal(e)
	return err == nil && len(body) <= maxEntry
}

// chain appends the line that follows h, and moves h on.
func (h *Head) chain(lines []byte, at time.Time, e Entry) []byte {
	body, _ := json.Marshal(link{formatVersion, h.Seq + 1, at.UTC(), e, h.Hash}) // none of its types can fail
	body = bytes.TrimSuffix(body, []byte("}"))
	*h = Head{h.Seq + 1, hashOf(body)}
	return append(append(lines, body...), hashKey+h.Hash+"\"}\n"...)
}

func hashOf(body []byte) string {
	sum := sha256.Sum256(body)
	return hex.EncodeToString(sum[:])
}

// parseLine checks a line against its own hash, and returns that.
func parseLine(line []byte) (link, string, error) {
	var l link
	line = bytes.TrimRight(line, "\r\n")
	end := bytes.LastIndex(line, []byte(hashKey))
	if end < 0 || json.Unmarshal(line, &l) != nil {
		return l, "", errors.New("it is not an audit entry")
	}
	if l.Version != formatVersion {
		return l, "", fmt.Errorf("its format is version %d, which this release does not know", l.Version)
	}
	hash := hashOf(line[:end])
	if string(line[end:]) != hashKey+hash+`"}` {
		return l, "", errors.New("it was edited: its hash does not match its content")
	}
	return l, hash, nil
}
