// Package setup_test runs init, doctor and learn against real tools and servers.
package setup_test

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/postern-proxy/postern/internal/testenv"
	"github.com/postern-proxy/postern/test/rig"
)

// postern runs the binary in the lab's folder, with only the given variables, and returns its output and exit status.
func postern(t *testing.T, lab *rig.Lab, env []string, args ...string) (string, int) {
	t.Helper()
	cmd := exec.Command(testenv.Postern(t), args...)
	cmd.Dir, cmd.Env = lab.Dir, append([]string{"HOME=" + lab.Dir, "GORACE=atexit_sleep_ms=0"}, env...)
	output, err := cmd.CombinedOutput()
	if cmd.ProcessState == nil {
		t.Fatal(err)
	}
	return string(output), cmd.ProcessState.ExitCode()
}

func wantText(t *testing.T, text string, want bool, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if strings.Contains(text, part) != want {
			t.Errorf("holds %q: want %v in\n%s", part, want, text)
		}
	}
}

func TestInitAsksTheToolsThatItFinds(t *testing.T) {
	t.Parallel()
	lab, bin := rig.New(t), t.TempDir()
	for _, tool := range []string{"apt-get", "node", "npm"} {
		rig.Check(t, os.Symlink(testenv.Program(t, tool), bin+"/"+tool))
	}
	lab.Write(".npmrc", "registry=https://js.test/hunter2/\n@acme:registry=http://scoped.test:4873/\n//js.test/:_authToken=hunter2\n")
	mirrors := lab.Write("mirrors.txt", "# ours\nhttps://listed.test/debian\tpriority:1\n")
	lab.Write("sources.list", "deb [arch=amd64] http://me:hunter2@oneline.test/debian stable main\n# deb http://off.test/ stable main\n"+
		"deb file:/srv/debs ./\ndeb mirror+file:"+mirrors+" stable main\n")
	lab.Write("new.sources", "Types: deb\nURIs: https://deb822.test/debian\nSuites: stable\nComponents: main\n\n"+
		"Enabled: no\nTypes: deb\nURIs: https://off.test/debian\nSuites: stable\nComponents: main\n")
	apt := lab.Write("apt.conf", `Dir::Etc "`+lab.Dir+`"; Dir::Etc::SourceParts "`+lab.Dir+`"; Dir::Cache "`+lab.Dir+`"; APT::Architecture "amd64";`+"\n")

	output, status := postern(t, lab, []string{"PATH=" + bin, "APT_CONFIG=" + apt}, "init")
	rig.Equal(t, "init's status: "+output, status, 0)
	config, err := os.ReadFile(lab.Dir + "/postern.yaml")
	rig.Check(t, err)
	wantText(t, string(config), true, "host: js.test\n", "host: scoped.test:4873", "host: oneline.test:80", "host: deb822.test", "host: listed.test")
	wantText(t, string(config)+output, false, "hunter2", "off.test", "preset: go")
	for url, want := range map[string]int{
		"http://oneline.test/debian/dists/stable/InRelease": 0, "http://scoped.test:4873/left-pad": 0, "http://js.test/left-pad": 1,
	} {
		_, status := postern(t, lab, nil, "explain", "GET", url)
		rig.Equal(t, "explain's status for "+url, status, want)
	}

	// Whether npm prints such a URL depends on its version. Either way the user hears of the registry.
	lab.Write(".npmrc", "registry=https://me:hunter2@js.test/\n@acme:registry=https://scoped.test/\n")
	output, _ = postern(t, lab, []string{"PATH=" + bin}, "init", "--config", "other.yaml", "--preset", "npm")
	rig.Equal(t, "the registry is mentioned in: "+output, strings.Contains(output, "js.test") || strings.Contains(output, "holds a password"), true)
	wantText(t, output, false, "hunter2")
}
