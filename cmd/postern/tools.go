package main

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/postern-proxy/postern/internal/review"
)

func toolsCommand(config *configFlag) *cobra.Command {
	parent := &cobra.Command{Use: "tools", Short: "Review and pin the tools of MCP servers"}
	sandbox := parent.PersistentFlags().String("sandbox", "", "list the tools with the credential of the sandbox `NAME` (default the first)")
	choose := func(names []string) (review.Scope, error) {
		policy, err := config.load()
		if err != nil {
			return review.Scope{}, err
		}
		return review.Choose(policy, *sandbox, names)
	}
	return group(parent, toolsPinCommand(choose), toolsDiffCommand(choose))
}

func toolsPinCommand(choose func(names []string) (review.Scope, error)) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "pin [NAME]...",
		Short: "Show new and changed tools, and write the accepted ones to postern.lock",
		Long: `Show each new or changed tool of the named MCP routes and local servers, or of all,
and write the accepted ones to postern.lock beside the config. A tool that is
not pinned is neither listed nor callable. No tool is called.`,
	}
	yes := cmd.Flags().BoolP("yes", "y", false, "run local servers and accept every change without asking")
	cmd.RunE = func(cmd *cobra.Command, names []string) error {
		scope, err := choose(names)
		if err != nil {
			return err
		}
		if *yes {
			return scope.Pin(cmd.Context(), review.Operator{Out: os.Stdout, Agrees: func(string) bool { return true }})
		}
		if !term.IsTerminal(int(os.Stdin.Fd())) || !term.IsTerminal(int(os.Stdout.Fd())) {
			return usageError{errors.New("there is no terminal to ask on: read `postern tools diff`, then pass --yes")}
		}
		answers := bufio.NewScanner(os.Stdin)
		return scope.Pin(cmd.Context(), review.Operator{Out: os.Stdout, Agrees: func(question string) bool {
			fmt.Print(question, " [y/N] ")
			answers.Scan() // at the end of input the answer is empty, which is no
			answer := strings.ToLower(strings.TrimSpace(answers.Text()))
			return answer == "y" || answer == "yes"
		}})
	}
	return cmd
}

func toolsDiffCommand(choose func(names []string) (review.Scope, error)) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "diff [NAME]...",
		Short: "Compare the servers' tools with postern.lock",
		Long: `Compare the tools of the named MCP routes and local servers, or of all, with
postern.lock. It exits with 1 if any differs or cannot be listed. A local server
that has no pins is not run.`,
	}
	show := jsonFlag[review.Report](cmd)
	cmd.RunE = func(cmd *cobra.Command, names []string) error {
		scope, err := choose(names)
		if err != nil {
			return err
		}
		report, err := scope.Diff(cmd.Context())
		if err != nil {
			return err
		}
		if err := show(report); err != nil || report.Same {
			return err
		}
		return exitStatus(1)
	}
	return cmd
}
