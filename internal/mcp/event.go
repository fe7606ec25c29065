package mcp

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"strings"
)

// ErrEventTooLarge ends a stream whose event is over the reader's limit.
var ErrEventTooLarge = errors.New("an event is over the size limit")

// Event is one server-sent event. Data is nil if it has no data field, and may be empty: servers
// send such events to give a client an id to resume from.
type Event struct {
	ID, Name, Retry string
	Data            []byte
}

// Append writes e in the event-stream format. No value can start another field or event.
func (e Event) Append(dst []byte) []byte {
	dst = appendField(dst, "event: ", e.Name)
	dst = appendField(dst, "id: ", e.ID)
	dst = appendField(dst, "retry: ", e.Retry)
	for rest := e.Data; rest != nil; {
		line := rest
		if end := lineEnd(line); end >= 0 {
			line, rest = line[:end], line[end+1:]
		} else {
			rest = nil
		}
		dst = append(append(append(dst, "data: "...), line...), '\n')
	}
	return append(dst, '\n')
}

func appendField(dst []byte, prefix, value string) []byte {
	if value == "" || strings.ContainsAny(value, "\r\n") {
		return dst
	}
	return append(append(append(dst, prefix...), value...), '\n')
}

func lineEnd(text []byte) int { return bytes.IndexAny(text, "\r\n") }

// set may keep line.
func (e *Event) set(line []byte) {
	field, value, _ := bytes.Cut(line, []byte(":"))
	value = bytes.TrimPrefix(value, []byte(" "))
	switch string(field) {
	case "id":
		e.ID = string(value)
	case "event":
		e.Name = string(value)
	case "retry":
		e.Retry = string(value)
	case "data":
		switch {
		case e.Data != nil:
			e.Data = append(append(e.Data, '\n'), value...)
		case value == nil:
			e.Data = []byte{}
		default:
			e.Data = value
		}
	}
}

// EventReader splits an event stream into events.
type EventReader struct {
	// OnComment, if set, is called for each comment, which is how a server keeps a quiet stream open.
	OnComment func()
	// Hold, if set, is told how much of an event has arrived, before more is read. Its error ends the stream.
	Hold func(size int) error

	input    *bufio.Reader
	maxEvent int64
	started  bool // past the place for a byte order mark
	afterCR  bool // an LF that comes next belongs to the line before
}

// NewEventReader reads events of up to maxEvent bytes, not counting line ends, from r.
func NewEventReader(r io.Reader, maxEvent int64) *EventReader {
	return &EventReader{input: bufio.NewReader(r), maxEvent: maxEvent}
}

// Next returns an event, which the caller may keep, as soon as it is whole. It skips comments. The
// error is io.EOF between events and io.ErrUnexpectedEOF inside one.
func (r *EventReader) Next() (Event, error) {
	var event Event
	for room := r.maxEvent; ; {
		line, err := r.readLine(room)
		begun := event.Data != nil || event.ID != "" || event.Name != "" || event.Retry != ""
		switch {
		case errors.Is(err, io.EOF) && (begun || len(line) > 0):
			return Event{}, io.ErrUnexpectedEOF
		case err != nil:
			return Event{}, err
		case len(line) == 0 && begun:
			return event, nil
		case len(line) == 0:
			room = r.maxEvent
		case line[0] != ':':
			room -= int64(len(line))
			event.set(line)
		case r.OnComment != nil:
			r.OnComment()
		}
	}
}

// readLine never looks past a CR for its LF, since that would hold back a whole event.
func (r *EventReader) readLine(room int64) (line []byte, _ error) {
	for {
		if r.Hold != nil {
			if err := r.Hold(int(r.maxEvent-room) + len(line)); err != nil {
				return nil, err
			}
		}
		if _, err := r.input.Peek(1); err != nil {
			return line, err
		}
		chunk, _ := r.input.Peek(r.input.Buffered())
		if r.afterCR && chunk[0] == '\n' {
			_, _ = r.input.Discard(1)
			chunk = chunk[1:]
		}
		end := lineEnd(chunk)
		r.afterCR = end >= 0 && chunk[end] == '\r'
		if end >= 0 {
			chunk = chunk[:end]
		}
		if int64(len(line)+len(chunk)) > room {
			return nil, ErrEventTooLarge
		}
		line = append(line, chunk...)
		if end >= 0 {
			_, _ = r.input.Discard(end + 1)
			break
		}
		_, _ = r.input.Discard(len(chunk))
	}
	if !r.started {
		r.started = true
		line = bytes.TrimPrefix(line, []byte("\uFEFF"))
	}
	return line, nil
}
