//go:build linux

package clients

import (
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/postern-proxy/postern/internal/testenv"
	"github.com/postern-proxy/postern/test/rig"
)

// shell runs a script outside any jail, with postern first on its PATH.
func (j *job) shell(script string, args ...string) result {
	var stdout, stderr strings.Builder
	cmd := exec.CommandContext(j.t.Context(), "sh", append([]string{"-ec", script, "sh"}, args...)...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = j.work, &stdout, &stderr
	cmd.Env = []string{"HOME=" + j.home, "PATH=" + j.Dir + ":/usr/sbin:/usr/bin:/bin", "GORACE=atexit_sleep_ms=0"}
	err := cmd.Run()
	return result{j.t, stdout.String(), stderr.String(), err}
}

// rotation writes a ca.pem in which the origins' root comes after another.
func (j *job) rotation(other *testenv.CA) {
	j.t.Helper()
	j.shell(`cat "$@" >ca.pem`, other.File, j.CA.File).want("")
}

func TestExportedTrustServesEachClientWithNoConfig(t *testing.T) {
	t.Parallel()
	fetchers(t, func(t *testing.T, j *job, command []string) {
		command = append(command, j.Origin("127.0.0.1", greet).URL)
		before := j.shell(`"$@"`, command...)
		before.check(before.err != nil && strings.Contains(strings.ToLower(before.stderr), "certific"), "a certificate error")
		j.rotation(testenv.NewCA(t))
		j.shell(`postern trust export --ca ca.pem "my trust"; eval "$(postern trust env "my trust")"; "$@"`, command...).want(greeting)
	})
}

func TestInstallWorksWithDebiansUpdater(t *testing.T) {
	t.Parallel()
	testenv.Program(t, "update-ca-certificates")
	curl := program(t, "curl")
	testenv.Postern(t)
	if !testenv.InNamespace(t) {
		return
	}
	// The hooks are hidden too: Java's writes outside these folders.
	for _, dir := range []string{"/etc/ssl/certs", "/usr/local/share/ca-certificates", "/etc/ca-certificates/update.d"} {
		rig.Check(t, syscall.Mount("tmpfs", dir, "tmpfs", 0, ""))
	}
	j, other := newJob(t), testenv.NewCA(t)
	url := j.Origin("127.0.0.1", greet).URL
	fetch := func() result { return j.shell(`"$@"`, curl, "-fsS", url) }

	j.rotation(other)
	j.shell("postern trust install --ca ca.pem").want("Ran /usr/sbin/update-ca-certificates")
	fetch().want(greeting)
	j.shell("postern trust install --ca ca.pem").want("already trusts")
	j.shell("update-ca-certificates --fresh").want("done")
	fetch().want(greeting)

	j.shell(`postern trust install --ca "$1"`, other.File).want("now trusts")
	fetch().wantRefusal("(60)")
	anchors, err := os.ReadDir("/usr/local/share/ca-certificates")
	rig.Check(t, err)
	rig.Equal(t, "anchors", len(anchors), 1)
}
