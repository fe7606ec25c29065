package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/postern-proxy/postern/internal/hatch"
	"github.com/postern-proxy/postern/internal/service"
	"github.com/postern-proxy/postern/internal/telemetry"
)

// shutdown is what follows SIGTERM.
type shutdown struct{ delay, drain time.Duration }

func serveCommand(config *configFlag) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run the proxy",
		Long: `Run the proxy. It writes one line for each call to standard output: JSON, or
readable text on a terminal. SIGHUP, or a change to the config or postern.lock,
reloads both. SIGTERM fails /readyz, lets calls in progress finish, then exits.`,
		Args: cobra.NoArgs,
	}
	var end shutdown
	asJSON := cmd.Flags().Bool("json", false, "log JSON on a terminal too")
	cmd.Flags().DurationVar(&end.drain, "drain", 25*time.Second, "how long calls in progress may take once the listeners close")
	cmd.Flags().DurationVar(&end.delay, "drain-delay", 0, "how long to go on serving after SIGTERM while /readyz fails")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if end.delay < 0 || end.drain < 0 {
			return usageError{errors.New("--drain and --drain-delay cannot be negative")}
		}
		format := telemetry.JSON
		if !*asJSON && term.IsTerminal(int(os.Stdout.Fd())) {
			format = telemetry.Text
		}
		log := telemetry.NewLog(os.Stdout, format)
		defer log.Close()
		return serve(cmd.Context(), config, log, end)
	}
	return cmd
}

func serve(ctx context.Context, config *configFlag, log *telemetry.Log, end shutdown) error {
	signal.Ignore(syscall.SIGPIPE) // a log reader that goes away must not take the proxy with it
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	reloader := service.NewReloader(config.file())
	policy, err := config.load()
	if err != nil {
		return err
	}
	told, stop := signal.NotifyContext(ctx, syscall.SIGTERM, os.Interrupt)
	defer stop()
	context.AfterFunc(told, stop) // a second signal exits at once

	stopProfile, err := profile(os.Getenv("POSTERN_CPU_PROFILE"), startCPUProfile)
	if err != nil {
		return err
	}
	defer stopProfile()
	stopMutexProfile, err := profile(os.Getenv("POSTERN_MUTEX_PROFILE"), startMutexProfile)
	if err != nil {
		return err
	}
	defer stopMutexProfile()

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
	reloading, stopReloading := context.WithCancel(ctx) // a route can be taken away during the drain too
	defer stopReloading()
	reloader.Start(reloading, running, hangups)
	service.Warn(policy)
	fmt.Fprintln(os.Stderr, "postern: sandboxes must trust", filepath.Join(policy.Settings().StateDir, "ca.pem"))
	for key, listener := range listeners.All() {
		fmt.Fprintf(os.Stderr, "postern: %s listening on %s\n", key, listener.Addr())
	}
	serving, closeListeners := context.WithCancel(ctx)
	defer closeListeners()
	context.AfterFunc(told, func() {
		running.FailReadiness()
		time.AfterFunc(end.delay, closeListeners)
	})
	return running.Serve(serving, listeners, end.drain)
}
