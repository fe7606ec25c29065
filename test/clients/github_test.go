//go:build linux

package clients

import (
	"crypto/rand"
	"io"
	"net/http"
	"net/http/cgi"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/postern-proxy/postern/test/rig"
)

// forge is git's own HTTP server, with the repositories acme/app and acme/other.
type forge struct {
	*rig.Origin
	t        *testing.T
	git, dir string
}

const commit = "git -c user.name=Test -c user.email=test@example.com commit -q -m Change"

func newForge(j *job) *forge {
	f := &forge{t: j.t, git: program(j.t, "git"), dir: j.t.TempDir()}
	f.shell(`git init -q -b main seed && cd seed && echo first file >README && git add . && ` + commit + ` &&
		for name in app other; do git clone -q --bare . ../acme/$name.git; done`)
	backend := &cgi.Handler{
		Path: f.git, Args: []string{"http-backend"},
		Env: []string{"GIT_PROJECT_ROOT=" + f.dir, "GIT_HTTP_EXPORT_ALL=1", "REMOTE_USER=test"},
	}
	f.Origin = j.demand("git.example.com", "Authorization", basic("x-access-token"), func(w http.ResponseWriter, r *http.Request) {
		r.TransferEncoding = nil // package cgi refuses a chunked body, though git reads one to its end
		backend.ServeHTTP(w, r)
	})
	return f
}

func (f *forge) shell(script string) string {
	f.t.Helper()
	cmd := exec.Command("sh", "-c", script)
	cmd.Dir, cmd.Env = f.dir, []string{"HOME=" + f.dir, "PATH=" + filepath.Dir(f.git)}
	output, err := cmd.CombinedOutput()
	if err != nil {
		f.t.Fatalf("%v: %s", err, output)
	}
	return string(output)
}

func (f *forge) head() string { return f.shell("git -C acme/app.git rev-parse main") }

// cloneAndCommit leaves a commit of 3 MB in the clone "app", which git pushes as a probe and then chunks.
func (f *forge) cloneAndCommit(j *job) {
	j.t.Helper()
	noise, err := io.ReadAll(io.LimitReader(rand.Reader, 3<<20))
	rig.Check(j.t, err)
	j.put("noise", string(noise))
	j.run("sh", "-c", `git clone "$0" && cd app && cat README && mv ../noise . && git add . && `+commit, f.URL+"/acme/app.git").want("first file")
}

func TestGitClonesAndPushesThreeMegabytes(t *testing.T) {
	t.Parallel()
	j := newJob(t)
	f := newForge(j)
	j.allow(f.Origin, "preset: github", "access: write")
	before := f.head()
	f.cloneAndCommit(j)
	pushed := j.run("sh", "-c", "cd app && git push && git rev-parse HEAD")
	pushed.want(f.head())
	j.run(f.git, "config", "http.version").want("HTTP/1.1") // some versions of libcurl hang on this push otherwise
	rig.Equal(t, "the branch moved", f.head() != before, true)
	rig.Equal(t, "the size of what arrived", f.shell("git -C acme/app.git cat-file -s main:noise"), "3145728\n")
}

func TestReadOnlyGitHubPresetClonesAndCannotPush(t *testing.T) {
	t.Parallel()
	j := newJob(t)
	f := newForge(j)
	j.allow(f.Origin, "preset: github", "repos: [acme/app]")
	before := f.head()
	f.cloneAndCommit(j)
	j.run(f.git, "-C", "app", "push").wantRefusal("request_not_allowed")
	j.run(f.git, "clone", f.URL+"/acme/other.git").wantRefusal("request_not_allowed")
	rig.Equal(t, "the branch", f.head(), before)
	for _, r := range f.Requests() {
		if strings.HasSuffix(r.Target, "/git-receive-pack") || strings.Contains(r.Target, "other") {
			t.Errorf("the origin got %s %s", r.Method, r.Target)
		}
	}
}

func TestARedirectOpensOnlyTheURLItNamed(t *testing.T) {
	t.Parallel()
	j, curl := newJob(t), program(t, "curl")
	downloads := j.Origin("downloads.example.com", nil)
	named := downloads.URL + "/app.tar.gz?signature=1"
	api := j.demand("git.example.com", "Authorization", bearer, func(w http.ResponseWriter, r *http.Request) {
		http.Redirect(w, r, named, http.StatusFound)
	})
	j.allow(api, "preset: github", "redirect_to: ["+downloads.Host+"]")

	var script, want strings.Builder
	for _, step := range []struct{ args, status string }{
		{named, "403"},
		{"-L " + api.URL + "/repos/acme/app/tarball/main", "200"},
		{named, "200"},
		{"-d x " + named, "403"},
		{downloads.URL + "/app.tar.gz?signature=2", "403"},
		{downloads.URL + "/app.tar.gz", "403"},
		{downloads.URL + "/other.tar.gz?signature=1", "403"},
	} {
		script.WriteString(curl + " -sS -o /dev/null -w '%{http_code} ' " + step.args + "\n")
		want.WriteString(step.status + " ")
	}
	got := j.run("sh", "-fec", script.String())
	got.check(got.err == nil && got.stdout == want.String(), want.String())
	j.run(curl, "-fsS", named).wantRefusal("host_not_allowed") // another run is another sandbox

	rig.Equal(t, "downloads", len(downloads.Requests()), 2)
	for _, r := range downloads.Requests() {
		rig.Equal(t, "the download", r.Method+" "+downloads.URL+r.Target, "GET "+named)
		rig.Equal(t, "its Authorization", r.Header.Get("Authorization"), "")
	}
}
