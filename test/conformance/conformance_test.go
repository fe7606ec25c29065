// Package conformance runs the official MCP suite against a real server, directly and through the gate.
package conformance

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/postern-proxy/postern/internal/testenv"
	"github.com/postern-proxy/postern/internal/tools"
	"github.com/postern-proxy/postern/test/rig"
)

const suitePackage = "@modelcontextprotocol/conformance"

func TestTheGatePassesWhatTheServerPassesDirectly(t *testing.T) {
	s := suite{node: testenv.ProgramApart(t, "node22", "node"), dir: filepath.Join(testenv.NodeModules(t, suitePackage), suitePackage)}
	program := filepath.Join(t.TempDir(), "everything-server")
	run(t, exec.Command("go", "build", "-o", program, "github.com/modelcontextprotocol/go-sdk/conformance/everything-server"))

	for revision, stateless := range map[string]bool{"2025-11-25": false, "2026-07-28": true} {
		t.Run(revision, func(t *testing.T) {
			t.Parallel()
			// Each run has its own server, because the suite changes the server's tools.
			direct := s.run(t, revision, startServer(t, program, stateless))
			gated := s.run(t, revision, startGate(t, startServer(t, program, stateless)))
			passed, kept := 0, 0
			for name, c := range direct {
				if c.Status != "SUCCESS" {
					continue
				}
				passed++
				if through := gated[name]; through.Status == "SUCCESS" {
					kept++
				} else {
					t.Errorf("%s: %s %s", name, through.Status, through.ErrorMessage)
				}
			}
			t.Logf("%d scored checks pass directly, and %d of them through the gate", passed, kept)
			if passed < 50 {
				t.Error("too few checks pass directly for the comparison to mean anything")
			}
		})
	}
}

func run(t *testing.T, cmd *exec.Cmd) {
	t.Helper()
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%.4000s", cmd, err, output)
	}
}

func startServer(t *testing.T, program string, stateless bool) (address string) {
	address = testenv.ReserveAddress(t)
	if !testenv.Start(t, exec.Command(program, "-http", address, fmt.Sprint("-stateless=", stateless))).AwaitPort(address) {
		t.Fatal("the server did not start")
	}
	return address
}

// startGate pins the server's tools, calls each a read, and opens every capability.
func startGate(t *testing.T, server string) (address string) {
	config := func(overrides []string) string {
		return fmt.Sprintf(`plain_http: [%[1]q]
routes:
  - name: everything
    host: %[1]q
    addresses: [127.0.0.1/32]
    paths: [/mcp]
    mcp: {expose: names, resources: true, prompts: true, sampling: true, roots: true, overrides: {%[2]s}}
`, server, strings.Join(overrides, ", "))
	}
	lab := rig.New(t)
	lab.Configure(config(nil))
	pin := exec.Command(testenv.Postern(t), "tools", "pin", "--yes")
	pin.Dir, pin.Env = lab.Dir, []string{"HOME=" + lab.Dir}
	run(t, pin)
	lock, err := tools.ReadLock(filepath.Join(lab.Dir, "postern.lock"))
	rig.Check(t, err)
	var overrides []string
	for name := range lock.Pins("everything").Tools {
		overrides = append(overrides, name+": {class: read}")
	}
	return startRelay(t, server, lab.Start(config(overrides)).Address)
}

// startRelay sends requests on to the server by way of the proxy, which the suite has no setting for.
func startRelay(t *testing.T, server, proxy string) (address string) {
	transport := &http.Transport{Proxy: http.ProxyURL(&url.URL{Scheme: "http", Host: proxy})}
	relay := httptest.NewServer(&httputil.ReverseProxy{
		Transport: transport, FlushInterval: -1, ErrorLog: log.New(io.Discard, "", 0),
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(&url.URL{Scheme: "http", Host: server})
			if !strings.HasPrefix(r.In.Host, "127.0.0.1:") {
				r.Out.Host = r.In.Host // a check sends a false one, for which the proxy has no route
			}
			// A quick answer would close a streamed body under the transport, which then cuts that answer.
			if r.Out.Body != nil {
				body, _ := io.ReadAll(r.Out.Body)
				r.Out.Body = io.NopCloser(bytes.NewReader(body))
			}
		},
	})
	t.Cleanup(transport.CloseIdleConnections)
	t.Cleanup(relay.Close)
	return relay.Listener.Addr().String()
}

type suite struct{ node, dir string }

type check struct{ ID, Status, ErrorMessage string }

var resultFolder = regexp.MustCompile(`^server-(.*)-\d{4}-\d\d-\d\dT`)

// run returns a revision's scored checks, by scenario and id.
func (s suite) run(t *testing.T, revision, address string) map[string]check {
	results := t.TempDir()
	// The exit status says only whether a check failed.
	output, _ := exec.CommandContext(t.Context(), s.node, filepath.Join(s.dir, "dist", "index.js"),
		"server", "--url", "http://"+address+"/mcp", "--requirements", revision, "--output-dir", results).CombinedOutput()
	folders, _ := os.ReadDir(results)
	if len(folders) == 0 {
		t.Fatalf("the suite did not run:\n%.4000s", output)
	}
	var scored struct{ Server []string }
	decode(t, yaml.Unmarshal, filepath.Join(s.dir, "requirements", revision+".yaml"), &scored)
	all := map[string]check{}
	for _, folder := range folders {
		scenario := resultFolder.FindStringSubmatch(folder.Name())[1]
		if !slices.Contains(scored.Server, scenario) {
			continue
		}
		var checks []check
		decode(t, json.Unmarshal, filepath.Join(results, folder.Name(), "checks.json"), &checks)
		for _, c := range checks {
			name := scenario + "/" + c.ID
			for all[name].ID != "" { // a scenario may use one id for several checks
				name += "+"
			}
			all[name] = c
		}
	}
	return all
}

func decode(t *testing.T, unmarshal func([]byte, any) error, path string, into any) {
	t.Helper()
	data, err := os.ReadFile(path)
	rig.Check(t, err)
	rig.Check(t, unmarshal(data, into))
}
