package main

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/postern-proxy/postern/internal/service"
	"github.com/postern-proxy/postern/internal/stdio"
	"github.com/postern-proxy/postern/rules"
)

func stdioCommand(config *configFlag) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "stdio NAME",
		Short: "Run a local MCP server in a jail, behind the tool gate",
		Long: `Run the config's server NAME in a jail, behind the tool gate. An MCP client
launches this command in place of the server. It needs Linux, and a config that
--config or POSTERN_CONFIG names: ./postern.yaml may be the agent's own work.

The server runs only if its files have the digests in the config, and only tools
that "postern tools pin" has pinned can be called.

The exit status is 0 when the client closes standard input or sends a signal,
and 1 if the server is refused or ends by itself.`,
		Example: "  postern stdio --config ~/.config/postern/postern.yaml files",
		Args:    cobra.ExactArgs(1),
	}
	log := cmd.Flags().String("log", "", "append the call log to `FILE` (default: a new file in the state folder)")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if config.named() == "" {
			return usageError{errors.New("name the config with --config or POSTERN_CONFIG: stdio never reads ./postern.yaml by default")}
		}
		policy, err := service.LoadJob(config.named(), rules.Job{})
		if err != nil {
			return err
		}
		route, err := localServer(policy, args[0])
		if err != nil {
			return err
		}
		// With SIGPIPE caught, a client that has gone cannot end Postern before it has tidied up.
		signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
		ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
		defer stop()
		server, err := stdio.StartLogging(ctx, policy, route, *log)
		if err != nil {
			return err
		}
		defer server.Close()
		defer stop() // another signal cuts the tidying short
		return server.Serve(ctx, os.Stdin, os.Stdout)
	}
	return cmd
}

func localServer(policy *rules.Policy, name string) (*rules.Route, error) {
	var names []string
	for _, route := range policy.Gated() {
		if route.Server() == nil {
			continue
		}
		if route.Name() == name {
			return route, nil
		}
		names = append(names, route.Name())
	}
	return nil, fmt.Errorf("the config has no server %q; its servers are %q", name, names)
}
