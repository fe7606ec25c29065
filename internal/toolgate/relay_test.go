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
