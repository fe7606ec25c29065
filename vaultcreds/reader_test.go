package vaultcreds

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/rules"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// grantFor returns a Grant for a route with the given keys under `credential`.
func grantFor(t testing.TB, credential string) *rules.Grant {
	t.Helper()
	policy, err := rules.Parse([]byte("routes: [{host: api.example.com, credential: {"+credential+"}}]"), "/")
	must(t, err)
	g, err := policy.DecideURL(netip.MustParseAddr("127.0.0.1"), "GET", "https://api.example.com/")
	must(t, err)
	return g
}

func writeFile(t testing.TB, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "planted")
	must(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func wantHeader(t *testing.T, r *Reader, g *rules.Grant, want string) *Credential {
	t.Helper()
	c, err := r.Read(t.Context(), g)
	if err != nil {
		t.Fatalf("%#v", err)
	}
	name := g.Credential().Header
	h := http.Header{name: {"the sandbox's", "own"}}
	c.Attach(h)
	if got := strings.Join(h[name], "|"); got != want {
		t.Errorf("attached %q, want %q", got, want)
	}
	return c
}

// wantRefusal also checks that the refusal quotes nothing: tests put "planted" in paths, values and replies.
func wantRefusal(t *testing.T, r *Reader, g *rules.Grant, cause string) {
	t.Helper()
	_, err := r.Read(t.Context(), g)
	e, ok := errors.AsType[*refusal.Error](err)
	if !ok || e.Code != refusal.CredentialUnavailable || !strings.Contains(e.Cause, cause) || strings.Contains(e.What+e.Key+e.Cause, "planted") {
		t.Errorf("got %#v, want a refusal because %q", err, cause)
	}
}

func TestAFileIsReadAnewAndTrimmedForEachCall(t *testing.T) {
	path := writeFile(t, "")
	r, g := &Reader{}, grantFor(t, "file: "+path)
	long := strings.Repeat("k", maxValue)
	for content, want := range map[string]string{
		"one": "one", "two\u00a0\n": "two", "\ufeffthree\r\n": "three", "  \tfo ur \n\n": "fo ur", long[:512]: long[:512], long: long,
	} {
		must(t, os.WriteFile(path, []byte(content), 0o600))
		wantHeader(t, r, g, "Bearer "+want)
	}
	for content, cause := range map[string]string{
		"": "empty", "\ufeff \n": "empty", "planted\rb": "line break", "a\nb": "line break", "a\x00": "control", "a\x7f": "control", long + "k": "larger",
		"\xff\xfea\x00": "UTF-16",
	} {
		must(t, os.WriteFile(path, []byte(content), 0o600))
		wantRefusal(t, r, g, cause)
	}
	must(t, os.Remove(path))
	wantRefusal(t, r, g, "does not exist")
	must(t, syscall.Mkfifo(path, 0o600))
	wantRefusal(t, r, g, "not a regular file")
	wantRefusal(t, r, grantFor(t, "file: "+t.TempDir()), "not a regular file")
}

func TestTheHeaderFollowsTheRoutesTemplate(t *testing.T) {
	file := "file: " + writeFile(t, "open-sesame")
	wantHeader(t, &Reader{}, grantFor(t, file+`, header: x-key, value: "a ${secret} b"`), "a open-sesame b")
	const basic = "Basic Ym90Om9wZW4tc2VzYW1l"
	c := wantHeader(t, &Reader{}, grantFor(t, file+", basic_user: bot"), basic)
	if got := c.Mask(basic); got != "Basic Ym90Om**************" {
		t.Errorf("the echo is %q", got)
	}
}

func TestOnlyALiveGrantReads(t *testing.T) {
	ended := grantFor(t, "file: "+writeFile(t, "key"))
	wantHeader(t, &Reader{}, ended, "Bearer key")
	ended.End()
	for _, g := range []*rules.Grant{nil, {}, ended} {
		if c, err := (&Reader{}).Read(t.Context(), g); c != nil || err == nil {
			t.Errorf("got %v and error %v", c, err)
		}
	}
	wantRefusal(t, &Reader{}, grantFor(t, "vault: {path: secret/a, field: key}"), "not configured")
}

func TestACredentialCannotBePrintedOrUsedOnceDropped(t *testing.T) {
	c := wantHeader(t, &Reader{}, grantFor(t, "file: "+writeFile(t, "open-sesame")), "Bearer open-sesame")
	for _, verb := range []string{"%v", "%+v", "%#v", "%s", "%q"} {
		if text := fmt.Sprintf(verb+verb, c, struct{ hidden *Credential }{c}); strings.Contains(text, "sesame") {
			t.Errorf("%s prints %s", verb, text)
		}
	}
	if text, err := json.Marshal(c); err == nil {
		t.Errorf("marshalled as %s", text)
	}
	c.Drop()
	h := http.Header{"Echo": {"open-sesame"}}
	c.MaskHeader(h)
	c.Attach(h)
	if len(h) > 0 || c.Mask("open") != "****" || c.Scrub(io.Discard, Bytes).Finish([]byte("open")) == nil {
		t.Errorf("a dropped credential let something through; the header is %v", h)
	}
}

func BenchmarkReadFile(b *testing.B) {
	r, g := &Reader{}, grantFor(b, "file: "+writeFile(b, "pk-Test/9fQ2xL7mW4+vB8nR1cY6hJ3dK5sZ0aEu\n"))
	b.ReportAllocs()
	for b.Loop() {
		if _, err := r.Read(b.Context(), g); err != nil {
			b.Fatal(err)
		}
	}
}
