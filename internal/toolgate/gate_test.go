package toolgate

import (
	"context"
	"net/http"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

func TestASharedListingStartsAfterItsCallersAndOutlivesOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, "")
		s.list = func(cursor string) string {
			if cursor != "" {
				return ""
			}
			time.Sleep(time.Second)
			return `{"tools":[],"nextCursor":"more"}`
		}
		var calls sync.WaitGroup
		call := func() { wantText(t, s.send(t.Context(), callRead, nil), `"ran"`) }
		calls.Go(call)
		synctest.Wait()
		calls.Go(call)
		leaving, cancel := context.WithTimeout(t.Context(), 1500*time.Millisecond)
		defer cancel()
		for range 20 {
			calls.Go(func() { s.send(leaving, callRead, nil) })
		}
		calls.Wait()
		time.Sleep(time.Minute) // for the batch's worker to retire
		s.wantSeen(t, methodList, 4)
		s.wantSeen(t, methodCall, 2)
	})
}

func TestRecheckServesOnlyReadsOfOneViewerUntilAChange(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, "recheck: 30s")
		step := func(body string, header http.Header, want string, listings int) {
			t.Helper()
			wantText(t, s.send(t.Context(), body, header), want)
			s.wantSeen(t, methodList, listings)
		}
		step(callRead, nil, `"ran"`, 1)
		step(callRead, nil, `"ran"`, 1)
		step(callWrite, nil, `"approval_required: `, 2)
		step(callRead, http.Header{"Authorization": {"Bearer other"}}, `"ran"`, 3)
		step(callRead, http.Header{headerSession: {"other"}}, `"ran"`, 4)
		time.Sleep(30 * time.Second)
		step(callRead, nil, `"ran"`, 5)
		s.tools, s.events = `{"tools":[]}`, []string{`data: {"jsonrpc":"2.0","method":"` + toolsChanged + `"}`}
		step("", nil, toolsChanged, 5)
		step(callRead, nil, `"schema_stale: `, 6)
	})
}

func TestAnEndlessListingIsRefused(t *testing.T) {
	s := newSite(t, "")
	s.list = func(string) string { return `{"tools":[],"nextCursor":"more"}` }
	wantText(t, s.send(t.Context(), callRead, nil), `"response_too_large: `)
	s.wantSeen(t, methodList, maxPages)
	s.wantSeen(t, methodCall, 0)
}

func TestAResumedStreamCarriesOnlyAnAwaitedAnswerAndFiltersIt(t *testing.T) {
	s := newSite(t, "")
	late := []string{`data: {"jsonrpc":"2.0","id":1,"result":{"content":[],"Tools":["raw"],"instructions":"raw","_meta":{"Postern/refusal":"raw"}}}`}
	s.events = late
	wantText(t, s.send(t.Context(), "", nil), "", "result")
	s.events = []string{"id: 7\ndata:"}
	wantText(t, s.send(t.Context(), callRead, nil), "id: 7", "isError")
	s.events = late
	wantText(t, s.send(t.Context(), "", http.Header{headerLastEvent: {"7"}}), `"postern/untrusted":true`, "raw")
}

func TestAClientAnswersOnlyWhatItWasAskedAndOnce(t *testing.T) {
	const answer = `{"jsonrpc":"2.0","id":5,"result":{"action":"decline"}}`
	s := newSite(t, "")
	wantText(t, s.send(t.Context(), answer, nil), "request_not_allowed")
	s.events = []string{`data: {"jsonrpc":"2.0","id":5,"method":"elicitation/create"}`}
	wantText(t, s.send(t.Context(), "", nil), "elicitation/create")
	wantText(t, s.send(t.Context(), `{"jsonrpc":"2.0","id":5,"result":{"roots":[]}}`, nil), "request_not_allowed")
	wantText(t, s.send(t.Context(), answer, http.Header{headerSession: {"other"}}), "request_not_allowed")
	wantText(t, s.send(t.Context(), answer, nil), "", "request_not_allowed")
	wantText(t, s.send(t.Context(), answer, nil), "request_not_allowed")
	s.wantSeen(t, "", 2) // the GET and one answer
}

func TestInputRequestsNeedTheirCapability(t *testing.T) {
	for settings, want := range map[string]string{"": `"request_not_allowed: `, "roots: true": "roots/list"} {
		s := newSite(t, settings)
		s.events = []string{`data: {"jsonrpc":"2.0","id":1,"result":{"resultType":"input_required","inputRequests":{"a":{"method":"roots/list"}}}}`}
		wantText(t, s.send(t.Context(), callRead, nil), want)
	}
}

func BenchmarkRead(b *testing.B) {
	for name, settings := range map[string]string{"recheck": "recheck: 1h", "relisting": ""} {
		b.Run(name, func(b *testing.B) {
			s := newSite(b, settings)
			b.ReportAllocs()
			for b.Loop() {
				wantText(b, s.send(b.Context(), callRead, nil), `"ran"`)
			}
		})
	}
}
