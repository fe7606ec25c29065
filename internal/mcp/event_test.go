package mcp

import (
	"bytes"
	"errors"
	"io"
	"math"
	"reflect"
	"strings"
	"testing"
	"testing/iotest"
)

func readEvents(r io.Reader, limit int64) ([]Event, error) {
	var events []Event
	for reader := NewEventReader(r, limit); ; {
		event, err := reader.Next()
		if err != nil {
			return events, err
		}
		events = append(events, event)
	}
}

const stream = "\uFEFFid: 1\ndata:\n\n: alive\n\nevent: message\nretry:5\n: note\nother: x\ndata:  a\ndata\ndata: b\n\n"

func TestEventsAreReturnedWithoutWaitingForMore(t *testing.T) {
	want := []Event{{ID: "1", Data: []byte{}}, {Name: "message", Retry: "5", Data: []byte(" a\n\nb")}}
	for _, end := range []string{"\n", "\r", "\r\n"} {
		input := strings.NewReader(strings.ReplaceAll(stream, "\n", end) + "more")
		reader := NewEventReader(iotest.OneByteReader(input), 100)
		for _, w := range want {
			if got, err := reader.Next(); err != nil || !reflect.DeepEqual(got, w) {
				t.Errorf("%q: got %q (error %v), want %q", end, got, err, w)
			}
		}
		if input.Len() < len("more") {
			t.Errorf("%q: read past the end of the event", end)
		}
	}
}

func TestStreamsEndWithTheirCause(t *testing.T) {
	for input, want := range map[string]error{
		"data: 1234\n\ndata: 1234\n\n": io.EOF,
		strings.Repeat(": ping\n", 9):  io.EOF,
		"data: 12345\n\n":              ErrEventTooLarge,
		"data: 1\ndata: 2\n\n":         ErrEventTooLarge,
		": an endless comment":         ErrEventTooLarge,
		"data: 1\n":                    io.ErrUnexpectedEOF,
		"dat":                          io.ErrUnexpectedEOF,
	} {
		if _, err := readEvents(strings.NewReader(input), 10); !errors.Is(err, want) {
			t.Errorf("%q: got %v, want %v", input, err, want)
		}
	}
}

func TestAValueCannotStartAnotherEvent(t *testing.T) {
	got := Event{ID: "1\n\ndata: x", Data: []byte("a\r\rid: 2")}.Append(nil)
	if want := "data: a\ndata: \ndata: id: 2\n\n"; string(got) != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

// FuzzEvents checks that events depend neither on how reads are split nor on being written again.
func FuzzEvents(f *testing.F) {
	for _, end := range []string{"\n", "\r", "\r\n"} {
		f.Add([]byte(strings.ReplaceAll(stream, "\n", end)), uint8(60))
	}
	f.Fuzz(func(t *testing.T, data []byte, limit uint8) {
		whole, wholeErr := readEvents(bytes.NewReader(data), int64(limit))
		split, splitErr := readEvents(iotest.OneByteReader(bytes.NewReader(data)), int64(limit))
		if !reflect.DeepEqual(whole, split) || !errors.Is(splitErr, wholeErr) {
			t.Fatalf("read whole: %q, %v; by bytes: %q, %v", whole, wholeErr, split, splitErr)
		}
		var written []byte
		for _, event := range whole {
			written = event.Append(written)
		}
		if again, err := readEvents(bytes.NewReader(written), math.MaxInt64); !reflect.DeepEqual(whole, again) || !errors.Is(err, io.EOF) {
			t.Fatalf("%q is written as %q, which reads as %q, %v", whole, written, again, err)
		}
	})
}
