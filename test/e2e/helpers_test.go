// Package e2e tests the postern binary from outside, as a sandbox and an operator see it.
package e2e

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/postern-proxy/postern/test/rig"
)

const (
	apiName = "api.example.com"
	bearer  = "Bearer " + rig.Secret
)

func routes(entries ...string) string { return "routes:\n" + strings.Join(entries, "") }

// serve starts one origin, and a proxy with one route to it.
func serve(lab *rig.Lab, handler http.HandlerFunc, settings ...string) (*rig.Origin, *rig.Proxy) {
	api := lab.Origin(apiName, handler)
	return api, lab.Start(routes(api.Route(settings...)))
}

func parallelLab(t *testing.T) *rig.Lab {
	t.Parallel()
	return rig.New(t)
}

// unsized hides a body's length, so that it is sent as a stream.
func unsized(body string) io.Reader { return io.MultiReader(strings.NewReader(body)) }

// echoBody reads the whole body before it answers with it.
func echoBody(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	w.Write(body)
}

// await holds a handler until it is told to go on, or its client has left.
func await(r *http.Request, next <-chan struct{}) {
	select {
	case <-next:
	case <-r.Context().Done():
	}
}

// expect reads the next bytes of a stream.
func expect(t *testing.T, stream io.Reader, want string) {
	t.Helper()
	got := make([]byte, len(want))
	_, err := io.ReadFull(stream, got)
	rig.Check(t, err)
	rig.Equal(t, "the next piece", string(got), want)
}

func wantIn(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is missing from %q", part, text)
		}
	}
}

func wantNotIn(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if at := strings.Index(text, part); at >= 0 {
			t.Errorf("%q shows in %.300q", part, text[max(0, at-100):])
		}
	}
}
