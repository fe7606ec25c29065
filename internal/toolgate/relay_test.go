package toolgate

import (
	"net/http"
	"strings"
	"testing"
)

func TestKeepAlivesPassWithoutTheirText(t *testing.T) {
	s := newSite(t, "")
	s.events = []string{": raw"}
	wantText(t, s.send(t.Context(), "", nil), ":\n\n", "raw")
	s.events = []string{": raw", "data: " + ranResult}
	got := s.send(t.Context(), callRead, nil)
	wantText(t, got, ":\n\nevent: message\n", "raw")
	wantText(t, got, `"ran"`)
}

func TestAListIsAStreamOnlyIfTheServersWasAndTheClientTakesOne(t *testing.T) {
	const both = typeJSON + ", " + typeEvents
	for _, c := range []struct {
		accept         string
		streamed, want bool
	}{{both, true, true}, {both, false, false}, {typeJSON, true, false}} {
		s := newSite(t, "")
		s.streamsLists = c.streamed
		got := s.send(t.Context(), `{"jsonrpc":"2.0","id":1,"method":"tools/list"}`, http.Header{"Accept": {c.accept}})
		if wantText(t, got, `"get_0"`); strings.HasPrefix(got, "event: message\n") != c.want {
			t.Errorf("%+v: got %.40q", c, got)
		}
	}
}

func TestALateAnswerKeepsItsToolsLimit(t *testing.T) {
	s := newSite(t, "overrides: {get_0: {limits: {response: 1KiB}}}")
	s.events = []string{"id: 7\ndata:"}
	wantText(t, s.send(t.Context(), callRead, nil), "id: 7", "isError")
	resume := http.Header{headerLastEvent: {"7"}}
	s.events = []string{"data: " + strings.Replace(ranResult, "ran", strings.Repeat("ran", 400), 1)}
	wantText(t, s.send(t.Context(), "", resume), `"response_too_large: `, "ranran")
	s.events = []string{"data: " + ranResult}
	wantText(t, s.send(t.Context(), "", resume), `"ran"`)
}
