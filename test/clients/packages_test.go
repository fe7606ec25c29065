//go:build linux

package clients

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path"
	"testing"

	"github.com/postern-proxy/postern/test/rig"
)

// pages is a registry: the answer to each request target, byte for byte.
type pages map[string]string

func (p pages) serve(w http.ResponseWriter, r *http.Request) {
	page, ok := p[r.RequestURI]
	if !ok {
		http.NotFound(w, r)
		return
	}
	_, _ = w.Write([]byte(page))
}

func zipped(t *testing.T, files map[string]string) string {
	var archive bytes.Buffer
	w := zip.NewWriter(&archive)
	for name, content := range files {
		file, err := w.Create(name)
		rig.Check(t, err)
		_, err = io.WriteString(file, content)
		rig.Check(t, err)
	}
	rig.Check(t, w.Close())
	return archive.String()
}

func tarball(t *testing.T, files map[string]string) string {
	var archive bytes.Buffer
	compressed := gzip.NewWriter(&archive)
	w := tar.NewWriter(compressed)
	for name, content := range files {
		rig.Check(t, w.WriteHeader(&tar.Header{Name: name, Mode: 0o644, Size: int64(len(content))}))
		_, err := io.WriteString(w, content)
		rig.Check(t, err)
	}
	rig.Check(t, w.Close())
	rig.Check(t, compressed.Close())
	return archive.String()
}

func TestNpmInstallsAScopedPackage(t *testing.T) {
	t.Parallel()
	j, npm, site := newJob(t), program(t, "npm"), pages{}
	registry := j.demand("npm.example.com", "Authorization", bearer, site.serve)
	const file = "/@acme/greeting/-/greeting-1.0.0.tgz"
	site[file] = tarball(t, map[string]string{
		"package/package.json": `{"name": "@acme/greeting", "version": "1.0.0"}`,
		"package/index.js":     fmt.Sprintf("console.log(%q)", greeting),
	})
	sum := sha512.Sum512([]byte(site[file]))
	site["/@acme%2fgreeting"] = fmt.Sprintf(`{"name": "@acme/greeting", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0":
		{"name": "@acme/greeting", "version": "1.0.0", "dist": {"tarball": %q, "integrity": "sha512-%s"}}}}`,
		registry.URL+file, base64.StdEncoding.EncodeToString(sum[:]))
	site["/-/npm/v1/security/advisories/bulk"] = "{}"
	j.allow(registry, "preset: npm")
	company, err := os.ReadFile(j.CA.File)
	rig.Check(t, err)
	j.put("package.json", "{}")
	j.put("company.pem", string(company))
	j.put(".npmrc", "fetch-retries=0\ncafile=company.pem\n") // a company's own cafile must not shut Postern's CA out

	j.run(npm, "install", "--registry", registry.URL, "@acme/greeting").want("found 0 vulnerabilities")
	j.run(program(t, "node"), "-e", `require("@acme/greeting")`).want(greeting)
}

func TestPipInstallsAWheel(t *testing.T) {
	t.Parallel()
	j, python, site := newJob(t), program(t, "python3"), pages{}
	if exec.Command(python, "-c", "import pip").Run() != nil {
		t.Skip(python + " has no pip")
	}
	index := j.demand("pypi.example.com", "Authorization", basic("__token__"), site.serve)
	const file = "/packages/greeting-1.0-py3-none-any.whl"
	site[file] = zipped(t, map[string]string{
		"greeting.py":                     fmt.Sprintf("print(%q)", greeting),
		"greeting-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: greeting\nVersion: 1.0\n",
		"greeting-1.0.dist-info/WHEEL":    "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
		"greeting-1.0.dist-info/RECORD":   "",
	})
	site["/simple/greeting/"] = fmt.Sprintf(`<!DOCTYPE html><a href="%s#sha256=%x">%s</a>`, file, sha256.Sum256([]byte(site[file])), path.Base(file))
	j.allow(index, "preset: pypi")

	// The machine's pip.conf may name more indexes.
	j.run("env", "PIP_CONFIG_FILE=/dev/null", python, "-m", "pip", "install", "--index-url", index.URL+"/simple", "--target", "lib", "greeting").
		want("Successfully installed greeting-1.0")
	j.run(python, "lib/greeting.py").want(greeting)
}

func TestGoDownloadsAModule(t *testing.T) {
	t.Parallel()
	const module, modFile = "example.com/Acme/greeting", "module example.com/Acme/greeting\n"
	j, tool := newJob(t), program(t, "go")
	proxy := j.demand("goproxy.example.com", "Authorization", bearer, pages{
		"/example.com/%21acme/greeting/@v/list":        "v1.0.0\n",
		"/example.com/%21acme/greeting/@v/v1.0.0.info": `{"Version": "v1.0.0"}`,
		"/example.com/%21acme/greeting/@v/v1.0.0.mod":  modFile,
		"/example.com/%21acme/greeting/@v/v1.0.0.zip":  zipped(t, map[string]string{module + "@v1.0.0/go.mod": modFile}),
	}.serve)
	j.allow(proxy, "preset: go")
	j.run("env", "GOPROXY="+proxy.URL, "GOSUMDB=off", "GOTOOLCHAIN=local", "GOFLAGS=-modcacherw",
		tool, "mod", "download", "-json", module+"@latest").want(`"Sum": "h1:`)
}
