package scrub

import (
	"encoding/base64"
	"errors"
	"io"
	"net/http"
	"net/url"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/postern-proxy/postern/internal/refusal"
)

const key = "pk-Test/9fQ2xL7mW4+vB8nR1cY6hJ3dK5sZ0aEu"

var stars = strings.Repeat("*", len(key))

// recorder keeps each write apart.
type recorder struct {
	mu     sync.Mutex
	writes []string
}

func (r *recorder) Write(p []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.writes = append(r.writes, string(p))
	return len(p), nil
}

// pause, as a piece, lets the hold time pass.
const pause = "(pause)"

// stream returns what a Writer has sent after the pieces, without finishing it.
func stream(t *testing.T, secret string, framing Framing, pieces ...string) (writes []string) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		var dst recorder
		w := New([]byte(secret)).NewWriter(&dst, framing)
		for _, piece := range pieces {
			if piece == pause {
				time.Sleep(holdTime)
				synctest.Wait()
			} else if _, err := w.Write([]byte(piece)); err != nil {
				t.Fatal(err)
			}
		}
		w.Abort()
		time.Sleep(2 * holdTime)
		writes = dst.writes
	})
	return writes
}

func TestWhatAStreamSendsAndWhen(t *testing.T) {
	ping, long := wsFrame(0x89, "hi"), strings.Repeat("x", 70000)
	for name, c := range map[string]struct {
		framing      Framing
		pieces, want []string
	}{
		"a line goes out at once":        {Bytes, []string{"data: a\n"}, []string{"data: a\n"}},
		"a run waits, and Abort ends it": {Bytes, []string{"data: abc"}, []string{"data: "}},
		"a run goes out after a pause":   {Bytes, []string{"a b", pause}, []string{"a ", "b"}},
		"the held run is bounded":        {Bytes, []string{long}, []string{long[maxRun:]}},
		"a split secret":                 {Bytes, []string{key[:9], key[9:], "\n"}, []string{stars + "\n"}},
		"the rest of a flushed secret":   {Bytes, []string{key[:9], pause, key[9:] + "\n"}, []string{key[:9], stars[9:] + "\n"}},
		"a near miss":                    {Bytes, []string{key[:9], pause, key[9:39] + "\n"}, []string{key[:9], key[9:39] + "\n"}},
		"a message goes out at once":     {GRPC, []string{grpcMessage("abc")}, []string{grpcMessage("abc")}},
		"a secret over two messages": {
			GRPC, []string{grpcMessage(key[:9]), grpcMessage(key[9:])}, []string{grpcMessage(key[:9]), grpcMessage(stars[9:])},
		},
		"a long frame":   {WebSocket, []string{wsFrame(0x82, long+key)}, []string{wsFrame(0x82, long+stars)}},
		"a close reason": {WebSocket, []string{wsFrame(0x88, "\x03\xe8"+key)}, []string{wsFrame(0x88, "\x03\xe8"+stars)}},
		"fragments around a ping": {
			WebSocket,
			[]string{wsFrame(0x01, key[:9]), ping, wsFrame(0x80, key[9:])},
			[]string{"\x01\x09", stars[:9] + ping + wsFrame(0x80, stars[9:])},
		},
		"a length that looks like the secret's start": {
			WebSocket, []string{wsFrame(0x81, key[1:]+long[:'p'-39])}, []string{"\x81" + key + long[:'p'-39]},
		},
	} {
		t.Run(name, func(t *testing.T) {
			if got := stream(t, key, c.framing, c.pieces...); !slices.Equal(got, c.want) {
				t.Errorf("got %.200q, want %.200q", got, c.want)
			}
		})
	}
}

func TestWriteSizesDoNotDependOnTheSecret(t *testing.T) {
	pieces := []string{"a " + key[:5], key[5:20], pause, key[20:], " " + key[:39], "! x y", "\n"}
	sizes := func(secret string) (sizes []int) {
		for _, write := range stream(t, secret, Bytes, pieces...) {
			sizes = append(sizes, len(write))
		}
		return sizes
	}
	for _, secret := range []string{key, key[:7] + "other", "! x y"} {
		if got, want := sizes(secret), sizes("unrelated"); !slices.Equal(got, want) {
			t.Errorf("secret %q: sizes %v, want %v", secret, got, want)
		}
	}
}

func TestFramesQueuedBehindAHeldRunAreBounded(t *testing.T) {
	wire := wsFrame(0x01, "abc") + strings.Repeat(wsFrame(0x89, ""), maxHeld)
	if held := len(wire) - len(strings.Join(stream(t, key, WebSocket, wire), "")); held != maxHeld {
		t.Errorf("held %d bytes, want %d", held, maxHeld)
	}
}

func TestUnreadableFramesEndTheStream(t *testing.T) {
	for name, c := range map[string]struct {
		framing Framing
		wire    string
	}{
		"compressed gRPC": {GRPC, "\x01\x00\x00\x00\x01x"},
		"RSV1":            {WebSocket, wsFrame(0xc1, "x")},
		"RSV3":            {WebSocket, wsFrame(0x91, "x")},
		"masked":          {WebSocket, "\x81\x81abcdx"},
		"negative length": {WebSocket, "\x82\x7f\x80\x00\x00\x00\x00\x00\x00\x00"},
	} {
		var dst recorder
		w := New([]byte(key)).NewWriter(&dst, c.framing)
		_, err := w.Write([]byte(c.wire))
		if refusal.CodeOf(err) != refusal.OriginBrokeOff || !errors.Is(w.Finish([]byte("x")), err) || dst.writes != nil {
			t.Errorf("%s: error %v, sent %q", name, err, dst.writes)
		}
	}
}

func TestFinishSendsEverythingInOneWrite(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var dst recorder
		w := New([]byte(key)).NewWriter(&dst, Bytes)
		_, err := w.Write([]byte(key[:9]))
		err = errors.Join(err, w.Finish([]byte(key[9:]+" tail")))
		if err != nil || !slices.Equal(dst.writes, []string{stars + " tail"}) {
			t.Errorf("sent %q, error %v", dst.writes, err)
		}
		if _, err := w.Write([]byte("late\n")); err == nil {
			t.Error("a write after Finish succeeded")
		}
	})
}

func TestAFailureInTheTimerReachesTheNextWrite(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, dst := io.Pipe()
		r.CloseWithError(io.ErrUnexpectedEOF)
		w := New([]byte(key)).NewWriter(dst, Bytes)
		_, first := w.Write([]byte("abc"))
		time.Sleep(2 * holdTime)
		if _, err := w.Write([]byte("d")); first != nil || !errors.Is(err, io.ErrUnexpectedEOF) {
			t.Errorf("errors %v and %v", first, err)
		}
	})
}

func TestHeadersAreMaskedInNamesAndValues(t *testing.T) {
	h := http.Header{"Location": {"/next", "/?k=" + url.QueryEscape(key)}, "X-" + strings.ToUpper(key): {key}, "Case": {strings.ToUpper(key)}}
	New([]byte(key)).MaskHeader(h)
	want := http.Header{"Location": {"/next", "/?k=****" + stars}, "X-" + stars: {stars}, "Case": {strings.ToUpper(key)}}
	if !reflect.DeepEqual(h, want) {
		t.Errorf("got %v, want %v", h, want)
	}
}

func TestBase64IsMaskedAtEveryOffset(t *testing.T) {
	for _, encoding := range []*base64.Encoding{base64.StdEncoding, base64.RawURLEncoding} {
		for _, user := range []string{"a:", "ab:", "abc:"} {
			got := New([]byte(key)).Mask(encoding.EncodeToString([]byte(user + key)))
			if strings.Count(got, "*") < len(key)*4/3-1 {
				t.Errorf("user %q: got %q", user, got)
			}
		}
	}
}
