//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"time"
)

// addedByRun measures the wall-clock milliseconds that `postern run` adds to a command, on one core.
func addedByRun(ctx context.Context, t trial) (float64, error) {
	binary, err := filepath.Abs(t.lab.opts.binary)
	dir := t.lab.path("project")
	if err := errors.Join(err, os.MkdirAll(dir, 0o700)); err != nil {
		return 0, err
	}
	milliseconds := func(args ...string) (float64, error) {
		once := func() error {
			cmd := exec.CommandContext(ctx, args[0], args[1:]...)
			cmd.Dir, cmd.Env = dir, []string{"PATH=" + os.Getenv("PATH"), "HOME=" + t.lab.dir}
			if output, err := cmd.CombinedOutput(); err != nil {
				return fmt.Errorf("%w: %s", err, output)
			}
			return nil
		}
		if err := once(); err != nil { // the first run makes the CA
			return 0, err
		}
		start := time.Now()
		runs, err := repeat(ctx, []caller{once}, t.duration)
		return time.Since(start).Seconds() * 1000 / float64(runs), err
	}
	bare, bareErr := milliseconds("true")
	jailed, jailedErr := milliseconds(binary, "run", "--allow", originHost, "--", "true")
	return jailed - bare, errors.Join(bareErr, jailedErr)
}
