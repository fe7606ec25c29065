package rig

import (
	"os/exec"

	"github.com/postern-proxy/postern/internal/testenv"
)

// Command runs postern in the Lab's folder, where it finds the config, and returns its output. It must succeed.
func (l *Lab) Command(args ...string) string {
	l.t.Helper()
	cmd := exec.CommandContext(l.t.Context(), testenv.Postern(l.t), args...)
	cmd.Dir, cmd.Env = l.Dir, []string{"HOME=" + l.Dir}
	output, err := cmd.CombinedOutput()
	if err != nil {
		l.t.Fatalf("postern %q: %v\n%s", args, err, output)
	}
	return string(output)
}
