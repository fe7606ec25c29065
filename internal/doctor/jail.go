package doctor

import (
	"cmp"
	"context"
	"os"
	"os/exec"
	"strings"
	"time"
)

// checkJail is only a warning on a gateway, which has no use for `run`.
func checkJail(ctx context.Context, gateway bool) Finding {
	output, err := tryRun(ctx)
	if err == nil {
		return passed("`postern run` works")
	}
	finding := failed(cmp.Or(strings.TrimSpace(strings.TrimPrefix(output, "postern:")), err.Error()),
		"let this user make user namespaces, or use `postern serve`, which needs none")
	if gateway {
		finding.Status = Warn
	}
	return finding
}

// tryRun makes a real jail, since any of its many steps can be forbidden. It has no route, and its state is thrown away.
func tryRun(ctx context.Context) (output string, err error) {
	self, err := os.Executable()
	if err != nil {
		return "", err
	}
	scratch, err := os.MkdirTemp("", "postern-doctor-")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(scratch)
	cmd := exec.CommandContext(ctx, self, "run", "--", self, "version")
	if cmd.Dir, err = os.MkdirTemp(scratch, "work"); err != nil {
		return "", err
	}
	cmd.Env, cmd.WaitDelay = append(os.Environ(), "POSTERN_CONFIG=", "XDG_STATE_HOME="+scratch), time.Second
	text, err := cmd.CombinedOutput()
	return string(text), err
}
