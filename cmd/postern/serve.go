package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"runtime/pprof"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/postern-proxy/postern/internal/hatch"
	"github.com/postern-proxy/postern/internal/service"
	"github.com/postern-proxy/postern/internal/telemetry"
	"github.com/postern-proxy/postern/rules"
)

func serveCommand(load func() (*rules.Policy, error)) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run the proxy",
		Long: `Run the proxy. It writes one line for each call to standard output: JSON, or
readable text on a terminal. SIGTERM lets calls in progress finish, then exits.`,
		Args: cobra.NoArgs,
	}
	asJSON := cmd.Flags().Bool("json", false, "log JSON on a terminal too")
	drain := cmd.Flags().Duration("drain", 25*time.Second, "how long calls in progress may take after SIGTERM")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		policy, err := load()
		if err != nil {
			return err
		}
		format := telemetry.JSON
		if !*asJSON && term.IsTerminal(int(os.Stdout.Fd())) {
			format = telemetry.Text
		}
		log := telemetry.NewLog(os.Stdout, format)
		defer log.Close()
		return serve(cmd.Context(), policy, log, *drain)
	}
	return cmd
}

func serve(ctx context.Context, policy *rules.Policy, log *telemetry.Log, drain time.Duration) error {
	signal.Ignore(syscall.SIGPIPE) // a log reader that goes away must not take the proxy with it
	ctx, stop := signal.NotifyContext(ctx, syscall.SIGTERM, os.Interrupt)
	defer stop()
	context.AfterFunc(ctx, stop) // a second signal exits at once

	stopProfile, err := profileCPU(os.Getenv("POSTERN_CPU_PROFILE"))
	if err != nil {
		return err
	}
	defer stopProfile()

	running, err := service.Open(policy, log)
	if err != nil {
		return err
	}
	defer running.Close()
	listeners, err := service.Listen(policy.Settings().Listen)
	if err != nil {
		return err
	}
	running.OpenHatch(hatch.Serve)
	for _, warning := range policy.Warnings() {
		fmt.Fprintln(os.Stderr, "postern: warning:", warning)
	}
	fmt.Fprintln(os.Stderr, "postern: sandboxes must trust", filepath.Join(policy.Settings().StateDir, "ca.pem"))
	for key, listener := range listeners.All() {
		fmt.Fprintf(os.Stderr, "postern: %s listening on %s\n", key, listener.Addr())
	}
	return running.Serve(ctx, listeners, drain)
}

// profileCPU writes a profile to path, unless that is empty.
func profileCPU(path string) (stop func(), err error) {
	if path == "" {
		return func() {}, nil
	}
	file, err := os.Create(path) //nolint:gosec // the operator names the file
	if err != nil {
		return nil, err
	}
	return func() { pprof.StopCPUProfile(); _ = file.Close() }, pprof.StartCPUProfile(file)
}
