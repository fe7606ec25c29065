package main

import (
	"errors"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/postern-proxy/postern/internal/learn"
)

func learnCommand(config *configFlag) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "learn [LOG]...",
		Short: "Propose routes from a call log",
		Long: `Read JSON call logs, or standard input, and print a config that allows the calls
that were observed or refused for want of a route. With --config it prints that
config with the additions, and with observe off. It changes no file.

The job chose the hosts in its log, so read the result before you use it.`,
	}
	show := jsonFlag[learn.Proposal](cmd)
	cmd.RunE = func(_ *cobra.Command, paths []string) error {
		if len(paths) == 0 {
			if term.IsTerminal(int(os.Stdin.Fd())) {
				return usageError{errors.New("name a log file, or pipe one in")}
			}
			paths = []string{"-"}
		}
		base, err := learnBase(config)
		if err != nil {
			return err
		}
		var log learn.Log
		for _, path := range paths {
			if err := readLog(&log, path); err != nil {
				return err
			}
		}
		proposal, err := log.Propose(base, filepath.Dir(config.file()))
		if err != nil {
			return err
		}
		return show(proposal)
	}
	return cmd
}

// learnBase never takes ./postern.yaml unasked: `postern learn >postern.yaml` has just emptied it.
func learnBase(config *configFlag) ([]byte, error) {
	if config.named() == "" {
		return []byte(learn.NoConfig), nil
	}
	if _, err := config.load(); err != nil {
		return nil, err
	}
	return os.ReadFile(config.named())
}

func readLog(log *learn.Log, path string) error {
	if path == "-" {
		return log.Read(os.Stdin)
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	return log.Read(file)
}
