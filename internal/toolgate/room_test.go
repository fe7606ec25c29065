package toolgate

import (
	"context"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/postern-proxy/postern/internal/budget"
)

const share = 256 << 10

var largeEvent = "data: " + strings.Replace(ranResult, "ran", "ran"+strings.Repeat(" ", share/4), 1)

// cramped runs test on a fake clock, at a site with little room, and then checks that all of it came back.
func cramped(t *testing.T, settings string, test func(t *testing.T, s *site)) {
	withDesk(t, settings, func(t *testing.T, s *site) {
		size := budget.Size{Each: share, Total: share}
		s.gate.calls, s.gate.answers = &budget.Ledger{Size: size}, &budget.Ledger{Size: size, Overdrafts: 1}
		test(t, s)
		synctest.Wait()
		if !s.gate.calls.Lease("").Take(share) || !s.gate.answers.Lease("").Take(share) {
			t.Error("some room was never given back")
		}
	})
}

// paused sends start, and rest after a pause.
func paused(start string, pause time.Duration, rest string) func(context.Context) io.Reader {
	return func(ctx context.Context) io.Reader {
		r, w := io.Pipe()
		context.AfterFunc(ctx, func() { r.CloseWithError(ctx.Err()) })
		go func() {
			_, _ = io.WriteString(w, start)
			select {
			case <-time.After(pause):
				_, _ = io.WriteString(w, rest)
			case <-ctx.Done():
			}
			w.CloseWithError(ctx.Err())
		}()
		return r
	}
}

func TestLargeResultsWaitForRoomAndAllArrive(t *testing.T) {
	cramped(t, "recheck: 1h", func(t *testing.T, s *site) {
		s.answer = paused(largeEvent, time.Second, "\n\n")
		started := time.Now()
		var calls sync.WaitGroup
		for range 10 {
			calls.Go(func() { wantText(t, s.send(t.Context(), callRead, nil), `"ran `) })
		}
		calls.Wait()
		if took := time.Since(started); took < 3*time.Second {
			t.Errorf("they took %s, so more were held at once than fit", took)
		}
	})
}

func TestAnAnswerThatFindsNoRoomEndsAtItsDeadline(t *testing.T) {
	const list, pinned = `{"jsonrpc":"2.0","id":1,"method":"tools/list"}`, `"get_98"`
	cramped(t, "recheck: 1h", func(t *testing.T, s *site) {
		wantText(t, s.send(t.Context(), list, nil), pinned)
		other := s.gate.answers.Lease("other")
		if !other.Take(share) || other.Await(t.Context(), 2*share) != nil {
			t.Fatal("the room is not empty")
		}
		wantText(t, s.send(t.Context(), callRead, nil), `"ran"`)
		wantText(t, s.send(t.Context(), list, nil), "deadline_exceeded: ")
		wantText(t, s.send(t.Context(), callRead, http.Header{headerSession: {"unlisted"}}), "deadline_exceeded: ")
		s.events = []string{largeEvent}
		wantText(t, s.send(t.Context(), callRead, nil), "deadline_exceeded: ")
		other.Release()
		wantText(t, s.send(t.Context(), callRead, nil), `"ran `)
	})
}

func TestAListeningStreamKeepsRoomOnlyForItsTimeout(t *testing.T) {
	const start, end = `data: {"jsonrpc":"2.0","method":"notifications/message","params":{"data":"`, `heard"}}` + "\n\n"
	large := start + strings.Repeat(" ", share/4)
	cramped(t, "", func(t *testing.T, s *site) {
		s.answer = paused(large, time.Minute, end)
		wantText(t, s.send(t.Context(), "", nil), "origin_broke_off", "heard")
		s.answer = paused(large, time.Second, end)
		wantText(t, s.send(t.Context(), "", nil), "heard")
		s.answer = paused(large+`"}}`+"\n\n"+start, time.Hour, end)
		wantText(t, s.send(t.Context(), "", nil), "heard")
	})
}

func TestHeldWritesAreBoundedByTheirValuesAndPreviews(t *testing.T) {
	for name, c := range map[string]struct{ call, state string }{
		"values":  {writeWith(`"_meta":{"a":[` + strings.Repeat(`{},`, 400) + `0]}`), ""},
		"preview": {callWrite, strings.Repeat(" ", share*2/3)},
	} {
		t.Run(name, func(t *testing.T) {
			cramped(t, "overrides: {delete_all: {state_from: get_0}}", func(t *testing.T, s *site) {
				s.state = func() string { return `"result":{"content":[{"type":"text","text":"` + c.state + `"}]}` }
				wantText(t, s.held(t, c.call, func() { wantText(t, s.send(t.Context(), c.call, nil), "rate_limited: ") }), `"ran"`)
			})
		})
	}
}
