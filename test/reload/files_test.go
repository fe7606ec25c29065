package reload

import (
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/test/rig"
)

func TestChangedFileIsReloadedWithNoSignal(t *testing.T) {
	s := startSite(t, "paths: [/start]")
	client, original := s.proxy.Client(rig.HTTP1), s.config()
	in := func(name string) string { return filepath.Join(s.Dir, name) }
	link := func(target, name string) {
		rig.Check(t, os.Symlink(target, in("link")))
		rig.Check(t, os.Rename(in("link"), in(name)))
	}
	project := func(folder, config string) {
		rig.Check(t, os.Mkdir(in(folder), 0o700))
		s.Write(folder+"/postern.yaml", config)
		link(folder, "..data")
	}
	for _, step := range []struct {
		path  string
		write func(config string)
	}{
		{"/place", func(config string) { s.Write("postern.yaml", config) }},
		{"/moved", func(config string) { rig.Check(t, os.Rename(s.Write("new", config), in("postern.yaml"))) }},
		{"/mount", func(config string) { project("..1", config); link("..data/postern.yaml", "postern.yaml") }},
		{"/swaps", func(config string) { project("..2", config) }},
	} {
		client.Get(s.api.URL + step.path).WantRefusal(refusal.RequestNotAllowed)
		before := hash(s.proxy)
		step.write(strings.Replace(original, "/start", step.path, 1))
		s.awaitHash(before)
		rig.Eventually(t, step.path, func() bool { return client.Get(s.api.URL+step.path).StatusCode == http.StatusOK })
	}
}

func TestHalfWrittenFileIsNotRead(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux tells of a file's writers")
	}
	s := startSite(t, "paths: [/old]")
	client, before := s.proxy.Client(rig.HTTP1), hash(s.proxy)
	wide, _, _ := strings.Cut(s.config(), "paths:")
	file, err := os.Create(filepath.Join(s.Dir, "postern.yaml"))
	rig.Check(t, err)
	_, err = file.WriteString(wide)
	rig.Check(t, err)
	awaitOutput(t, s.proxy, "the reload waits")
	client.Get(s.api.URL + "/other").WantRefusal(refusal.RequestNotAllowed)

	_, err = file.WriteString("paths: [/new]\n")
	rig.Check(t, err)
	rig.Check(t, file.Close())
	rig.Eventually(t, "a reload", func() bool { return s.proxy.Metric("postern_reloads_total") == 1 })
	s.awaitHash(before)
	client.Get(s.api.URL+"/new").Want(200, "ok")
	client.Get(s.api.URL + "/other").WantRefusal(refusal.RequestNotAllowed)
}

func TestBadReloadChangesNothing(t *testing.T) {
	s := startSite(t, "paths: [/old, /stream]")
	client, before := s.proxy.Client(rig.HTTP2), hash(s.proxy)
	stream, wider := s.stream(client), s.routes()
	s.Write("postern.lock", "{")
	for config, reason := range map[string]string{
		s.routes("path: [/new]"):                                 `did you mean "paths"`,
		wider + "store: {redis: 'redis://127.0.0.1:1'}":          "a change to store needs a restart",
		wider + "vault: {address: 'http://127.0.0.1:1'}":         "a change to vault needs a restart",
		s.routes("credential: {vault: {path: a/b, field: key}}"): "the first use of vault needs a restart",
		s.routes("paths: [/new]", "mcp: {}"):                     "postern.lock: not a lock file",
	} {
		s.reload(config)
		awaitOutput(t, s.proxy, reason)
		rig.Equal(t, "the last reload's success", s.proxy.Metric("postern_last_reload_successful"), 0)
		rig.Equal(t, "the hash", hash(s.proxy), before)
		client.Get(s.api.URL+"/old").Want(200, "ok")
		client.Get(s.api.URL + "/new").WantRefusal(refusal.RequestNotAllowed)
	}
	rig.Check(t, os.Remove(filepath.Join(s.Dir, "postern.yaml")))
	awaitOutput(t, s.proxy, "postern.yaml is missing")
	rig.Equal(t, "it reported success", strings.Contains(s.proxy.Output(), "reloaded"), false)

	s.reload(wider + "approvals: {hold: 1s}")
	rig.Equal(t, "the last reload's success", s.proxy.Metric("postern_last_reload_successful"), 1)
	client.Get(s.api.URL+"/new").Want(200, "ok")
	close(s.finish)
	rig.Finish(t, stream).Want(200, "begun, ok")
}
