package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/postern-proxy/postern/internal/jail"
	"github.com/postern-proxy/postern/internal/job"
	"github.com/postern-proxy/postern/internal/service"
	"github.com/postern-proxy/postern/rules"
)

// runFailed is the status for Postern's own failure, as with env and docker run.
const runFailed exitStatus = 125

type runFlags struct {
	rules.Job
	env         []string
	log         string
	unixSockets bool
}

func runCommand(config *configFlag) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "run [flags] -- CMD [ARG]...",
		Short: "Run a command with Postern as its only network",
		Long: `Run a command with Postern as its only network. It needs Linux, and neither root
nor a config. It reads a config only if --config or POSTERN_CONFIG names one.

The command cannot see Postern's secrets or change its policy. It can still read
and write your other files.

The exit status is the command's, or 125 if Postern itself fails.`,
		Example: `  postern run --allow example.com -- curl https://example.com
  postern run --preset anthropic --preset github -- claude`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) == 0 {
				return errors.New("name a command to run, after --")
			}
			return nil
		},
	}
	f := runFlags{Job: rules.Job{Getenv: os.Getenv}}
	flags := cmd.Flags()
	flags.SetInterspersed(false)
	flags.StringArrayVar(&f.Allow, "allow", nil, "let the command reach `HOST[:PORT]`; may be repeated")
	flags.StringArrayVar(&f.Presets, "preset", nil, "open the preset `NAME[=HOST]`; may be repeated")
	flags.StringArrayVar(&f.env, "env", nil, "pass on or set the variable `NAME[=VALUE]`; may be repeated")
	flags.BoolVar(&f.Observe, "observe", false, "let unlisted public HTTPS hosts through, and log them")
	flags.StringVar(&f.Sandbox, "sandbox", "", "act as the config's sandbox `NAME`")
	flags.StringVar(&f.log, "log", "", "append the call log to `FILE` (default: a new file in the state folder)")
	flags.BoolVar(&f.unixSockets, "unix-sockets", false, "allow unix sockets even on a kernel that cannot close all of the host's")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		status, err := f.run(cmd, config.named(), args)
		switch {
		case errors.As(err, new(usageError)):
			return err
		case err != nil:
			fmt.Fprintln(os.Stderr, "postern:", err)
			return runFailed
		}
		return exitStatus(status)
	}
	return cmd
}

func (f runFlags) run(cmd *cobra.Command, config string, args []string) (int, error) {
	if err := jail.Supported(); err != nil {
		return 0, err
	}
	policy, err := service.LoadJob(config, f.Job)
	if errors.As(err, new(*rules.JobError)) {
		return 0, usageError{err}
	} else if err != nil {
		return 0, err
	}
	env, err := job.Environment(policy, f.env)
	if err != nil {
		return 0, usageError{err}
	}
	for _, warning := range policy.Warnings() {
		fmt.Fprintln(os.Stderr, "postern: warning:", warning)
	}
	return job.Job{Policy: policy, Args: args, Env: env, Log: f.log, UnixSockets: f.unixSockets}.Run(cmd.Context())
}
