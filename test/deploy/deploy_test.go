// Package deploy_test checks the files in deploy/ with the tools that read them.
package deploy_test

import (
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/postern-proxy/postern/internal/testenv"
	"github.com/postern-proxy/postern/test/rig"
)

const deploy = "../../deploy/"

func read(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile(deploy + name)
	rig.Check(t, err)
	return string(text)
}

// run returns the output of a program that must succeed.
func run(t *testing.T, program string, args ...string) string {
	t.Helper()
	out, err := exec.CommandContext(t.Context(), testenv.Program(t, program), args...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s %q: %v\n%s", program, args, err, out)
	}
	return string(out)
}

// embedded returns a file from the ConfigMaps of a manifest.
func embedded(t *testing.T, manifest, name string) string {
	t.Helper()
	objects := yaml.NewDecoder(strings.NewReader(read(t, manifest)))
	for {
		var object struct{ Data map[string]string }
		err := objects.Decode(&object)
		if errors.Is(err, io.EOF) {
			t.Fatalf("%s holds no %s", manifest, name)
		}
		rig.Check(t, err)
		if text, ok := object.Data[name]; ok {
			return text
		}
	}
}

func write(t *testing.T, name, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	rig.Check(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func TestEveryConfigIsValid(t *testing.T) {
	for _, config := range []string{
		read(t, "systemd/postern.yaml"), read(t, "compose/postern.yaml"),
		embedded(t, "kubernetes/gateway.yaml", "postern.yaml"), embedded(t, "kubernetes/sidecar.yaml", "postern.yaml"),
	} {
		if out := run(t, testenv.Postern(t), "check", "--config", write(t, "postern.yaml", config)); !strings.Contains(out, "is valid") {
			t.Error(out)
		}
	}
}

func TestSystemdAcceptsTheUnitAndRatesItHardened(t *testing.T) {
	unit := write(t, "postern.service", strings.ReplaceAll(read(t, "systemd/postern.service"), "/usr/bin/postern", testenv.Postern(t)))
	// An unknown key is only a warning.
	if out := run(t, "systemd-analyze", "verify", unit); strings.Contains(out, "postern.service") {
		t.Error(out)
	}
	run(t, "systemd-analyze", "security", "--offline=true", "--threshold=20", unit)
}

func TestComposeKeepsTheSandboxOffEveryOtherNetwork(t *testing.T) {
	t.Setenv("VAULT_TOKEN", "example")
	var project struct {
		Services map[string]struct{ Networks map[string]yaml.Node }
		Networks map[string]struct{ Internal bool }
	}
	rig.Check(t, yaml.Unmarshal([]byte(run(t, "docker-compose", "-f", deploy+"compose/compose.yaml", "config")), &project))
	rig.Equal(t, "networks of the sandbox", len(project.Services["sandbox"].Networks), 1)
	for name := range project.Services["sandbox"].Networks {
		rig.Equal(t, "internal", project.Networks[name].Internal, true)
		_, shared := project.Services["vault"].Networks[name]
		rig.Equal(t, "shared with Vault", shared, false)
	}
}

func TestAlertsFireWhenTheyShould(t *testing.T) {
	run(t, "promtool", "check", "rules", deploy+"prometheus/alerts.yaml")
	run(t, "promtool", "test", "rules", "testdata/alerts.yaml")
}

func TestAlertsNameMetricsThatTheBinaryExports(t *testing.T) {
	vault, lab := testenv.StartVault(t), rig.New(t)
	lab.Write("token", vault.Token)
	api := lab.Origin("api.example.com", nil)
	proxy := lab.Start("approvals: {webhook: {url: " + vault.Address + ", key: {file: token}}}\n" +
		"vault: {address: " + vault.Address + ", auth: {token_file: token}}\nroutes:\n" +
		api.Route("credential: {vault: {path: secret/missing, field: key}}"))
	proxy.Client(rig.HTTP2).Get(api.URL)
	proxy.Lines(1)
	page := proxy.Page("/metrics")
	for _, name := range regexp.MustCompile(`postern_\w+`).FindAllString(read(t, "prometheus/alerts.yaml"), -1) {
		rig.Equal(t, name+" is exported", strings.Contains(page, "# TYPE "+name+" "), true)
	}
}
