package main

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/internal/testenv"
)

func TestDemoRunsWhateverTheUsersCurlSettings(t *testing.T) {
	binary := testenv.Postern(t)
	home := t.TempDir()
	must(t, os.WriteFile(filepath.Join(home, ".curlrc"), []byte("fail\n"), 0o600))
	t.Setenv("CURL_HOME", home)
	t.Setenv("https_proxy", "http://"+testenv.ReserveAddress(t))
	t.Setenv("no_proxy", "127.0.0.1")

	play(t, binary, t.Output())
}

func TestSceneAcceptsOnlyItsOwnOutcome(t *testing.T) {
	const key = "sk-planted"
	echo, tooLarge := scene{body: "Bearer "}, scene{refusal: refusal.ResponseTooLarge}
	for _, c := range []struct {
		scene  scene
		answer string
		want   bool
	}{
		{echo, "HTTP/2 200\r\n\r\nBearer **********", true},
		{echo, "HTTP/2 200\r\n\r\nBearer " + key, false},
		{echo, "HTTP/2 401\r\n\r\nBearer ", false},
		{tooLarge, "HTTP/1.1 403 Forbidden\r\nPostern-Refusal: response_too_large\r\n\r\n", true},
		{tooLarge, "HTTP/2 403\r\npostern-refusal: host_not_allowed\r\n\r\n", false},
		{tooLarge, "HTTP/2 200\r\n\r\n", false},
	} {
		if err := c.scene.check(c.answer, key); (err == nil) != c.want {
			t.Errorf("%q: accepted should be %v, got error %v", c.answer, c.want, err)
		}
	}
}
