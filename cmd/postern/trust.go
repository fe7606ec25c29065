package main

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/postern-proxy/postern/internal/trust"
)

func trustCommand(config *configFlag) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "trust",
		Short: "Make an image trust Postern's CA",
		Long:  "Make an image trust Postern's CA. These commands need only the public ca.pem.",
	}
	cmd.AddCommand(trustExportCommand(config), trustEnvCommand(), trustInstallCommand(config))
	return group(cmd)
}

// caFlag gives a command --ca, and returns a function that reads that file.
func caFlag(cmd *cobra.Command, config *configFlag) func() ([]byte, error) {
	named := cmd.Flags().String("ca", "", "the CA's public `FILE` (default ca.pem in the state folder)")
	return func() ([]byte, error) {
		if cmd.Flags().Changed("ca") {
			return trust.ReadCA(*named)
		}
		dir, err := config.stateDir()
		if err != nil {
			return nil, err
		}
		text, err := trust.ReadCA(filepath.Join(dir, "ca.pem"))
		if errors.Is(err, fs.ErrNotExist) {
			return nil, fmt.Errorf("%s has no ca.pem: name one with --ca, or start `postern serve` once to make it", dir)
		}
		return text, err
	}
}

func trustExportCommand(config *configFlag) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "export DIR",
		Short: "Write the CA bundle, Java store and wgetrc into a folder",
		Args:  cobra.ExactArgs(1),
	}
	readCA := caFlag(cmd, config)
	seenAs := cmd.Flags().String("as", "", "the `PATH` that DIR will have in the image (default DIR itself)")
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		ca, err := readCA()
		if err != nil {
			return err
		}
		if *seenAs == "" {
			return trust.Export(ca, args[0])
		}
		return trust.ExportAs(ca, args[0], *seenAs)
	}
	return cmd
}

// variableFormats rely on trust.Folder, which lets no ', $ or backslash into a value.
var variableFormats = map[string]func(trust.Variable) string{
	"shell": func(v trust.Variable) string { return "export " + v.Name + "='" + v.Value + "'" },
	"dockerfile": func(v trust.Variable) string {
		return "ENV " + v.Name + `="` + strings.ReplaceAll(v.Value, `"`, `\"`) + `"`
	},
	"env-file": func(v trust.Variable) string { return v.Name + "=" + v.Value },
}

type trustVariables struct {
	Variables []trust.Variable `json:"variables"`
	format    func(trust.Variable) string
}

func (r trustVariables) String() string {
	var text strings.Builder
	for _, variable := range r.Variables {
		fmt.Fprintln(&text, r.format(variable))
	}
	return text.String()
}

func trustEnvCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "env DIR",
		Short: "Print the variables that point clients at an exported folder",
		Args:  cobra.ExactArgs(1),
	}
	show := jsonFlag[trustVariables](cmd)
	name := cmd.Flags().String("format", "shell", "`FORM` to print: shell, dockerfile or env-file")
	cmd.MarkFlagsMutuallyExclusive("format", "json")
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		format, ok := variableFormats[*name]
		if !ok {
			return usageError{fmt.Errorf("--format %q: say shell, dockerfile or env-file", *name)}
		}
		dir, err := trust.Folder(args[0])
		if err != nil {
			return err
		}
		return show(trustVariables{trust.Env(dir), format})
	}
	return cmd
}

type installResult struct{ trust.Installed }

func (r installResult) String() string {
	state := "already trusts"
	if r.Changed {
		state = "now trusts"
	}
	text := fmt.Sprintf("%s (%s layout) %s:\n  %s\n", r.Bundle, r.Layout, state, strings.Join(r.Anchors, "\n  "))
	if r.Updater != "" {
		text += "Ran " + r.Updater + "\n"
	}
	return text
}

func trustInstallCommand(config *configFlag) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "install",
		Short: "Add the CA to the system store of a Debian, Alpine or Red Hat image",
		Long: `Add the CA to the system store of a Debian, Alpine or Red Hat image, and drop
roots that an earlier install added and ca.pem no longer has.

Run this in a sandbox's image, not on a machine that people use: whoever holds
the CA's key can pose as any site to a system that trusts it.`,
		Args: cobra.NoArgs,
	}
	show, readCA := jsonFlag[installResult](cmd), caFlag(cmd, config)
	root := cmd.Flags().String("root", "/", "the image's root `DIR`")
	cmd.RunE = func(*cobra.Command, []string) error {
		if *root == "" { // an unset shell variable must not select another store
			return usageError{errors.New("--root is empty")}
		}
		ca, err := readCA()
		if err != nil {
			return err
		}
		done, err := trust.Install(ca, *root)
		if errors.Is(err, fs.ErrPermission) {
			return fmt.Errorf("%w; run this as root, or use `postern trust export`, which needs no privilege", err)
		} else if err != nil {
			return err
		}
		return show(installResult{done})
	}
	return cmd
}
