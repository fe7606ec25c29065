//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"time"
)

// addedByRun measures the wall-clock milliseconds that `postern run` adds to a command, on one core.
func addedByRun(ctx context.Context, t trial) (float64, error) {
	milliseconds := func(args ...string) (float64, error) {
		once := func() error {
			cmd, err := t.lab.inProject(ctx, args...)
			if err != nil {
				return err
			}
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
	jailed, jailedErr := milliseconds(t.lab.opts.binary, "run", "--allow", originHost, "--", "true")
	return jailed - bare, errors.Join(bareErr, jailedErr)
}

// underRun measures the CPU time of `postern run`, without that of its jail, for each of curl's calls.
func underRun(p page, calls int) measure {
	return func(ctx context.Context, t trial) (float64, error) {
		script := fmt.Sprintf(`while read -r _; do curl -sf --http1.1 'https://%s%s?[1-%d]' | wc -c; done`, originAuthority, p.request.URL.Path, calls)
		cmd, err := t.lab.inProject(ctx, "taskset", "-c", t.lab.proxyCore, t.lab.opts.binary, "run", "--config", t.lab.path(moreConfig), "--", "sh", "-c", script)
		if err != nil {
			return 0, err
		}
		cmd.Stderr = os.Stderr
		begin, inErr := cmd.StdinPipe()
		sizes, outErr := cmd.StdoutPipe()
		if err := errors.Join(inErr, outErr, cmd.Start()); err != nil {
			return 0, err
		}
		fetch := func() (int64, error) {
			_, _ = fmt.Fprintln(begin)
			var size int
			if _, _ = fmt.Fscanln(sizes, &size); size != calls*len(p.body) {
				return 0, fmt.Errorf("curl got %d bytes in %d calls", size, calls)
			}
			return int64(calls), nil
		}
		_, warmErr := fetch()
		cost, err := family{cmd.Process.Pid}.cpuPerUnit(fetch)
		return cost, errors.Join(warmErr, err, begin.Close(), cmd.Wait())
	}
}

// inProject returns a command that runs in an empty folder, with none of the user's settings.
func (l *lab) inProject(ctx context.Context, args ...string) (*exec.Cmd, error) {
	cmd := exec.CommandContext(ctx, args[0], args[1:]...)
	cmd.Dir, cmd.Env = l.path("project"), []string{"PATH=" + os.Getenv("PATH"), "HOME=" + l.dir}
	return cmd, os.MkdirAll(cmd.Dir, 0o700)
}
