package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/spf13/cobra"

	"github.com/postern-proxy/postern/internal/starter"
)

func initCommand(config *configFlag) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "init [--preset NAME[=HOST]]... [--allow HOST]...",
		Short: "Write a starter config",
		Long: `Write a starter config, unless the file exists. With no flags it has the presets
for the tools on PATH. The hosts for npm, go and apt come from those tools' own
settings, without their tokens. Nothing goes to the network.`,
		Args: cobra.NoArgs,
	}
	presets := cmd.Flags().StringSlice("preset", nil, "add the preset `NAME`, or NAME=HOST for a mirror")
	hosts := cmd.Flags().StringSlice("allow", nil, "add a route to `HOST`")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		made, err := starter.New(cmd.Context(), *presets, *hosts)
		if errors.As(err, new(starter.FlagError)) {
			return usageError{err}
		}
		if err != nil {
			return err
		}
		if err := createConfig(config.file(), made.Text); err != nil {
			return err
		}
		for _, note := range made.Notes {
			cmd.PrintErrln("postern:", note)
		}
		report := "Wrote " + config.file() + ".\n"
		for _, route := range made.Routes {
			report += "  " + route + "\n"
		}
		_, err = fmt.Fprintln(cmd.OutOrStdout(), report+"Read it over, then test it with `postern doctor`.")
		return err
	}
	return cmd
}

func createConfig(path, text string) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("%s already exists: remove it, or name another file with --config", path)
	}
	if err != nil {
		return err
	}
	_, err = file.WriteString(text)
	if err = errors.Join(err, file.Close()); err != nil {
		_ = os.Remove(path) // half a config can be valid, and wider than the whole
	}
	return err
}
