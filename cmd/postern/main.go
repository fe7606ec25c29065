// Postern is the way out of an AI agent's sandbox: an egress proxy that decides
// each call, pins its address, and adds a credential that the agent never sees.
package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/postern-proxy/postern/internal/service"
	"github.com/postern-proxy/postern/rules"
)

func main() { os.Exit(execute()) }

// usageError is a mistake in the command line, which exits with 2.
type usageError struct{ error }

// exitStatus ends a command that has already said all there is to say.
type exitStatus int

func (s exitStatus) Error() string { return fmt.Sprintf("exit status %d", int(s)) }

func execute() int {
	root, parsed := rootCommand(), false
	// Whatever fails before this hook is cobra turning down the command line.
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		err := cmp.Or(cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups())
		parsed = err == nil
		return err
	}
	cmd, err := root.ExecuteC()
	if err == nil {
		return 0
	}
	if status, ok := errors.AsType[exitStatus](err); ok {
		return int(status)
	}
	fmt.Fprintln(os.Stderr, "postern:", err)
	if errors.As(err, new(usageError)) || !parsed {
		fmt.Fprintf(os.Stderr, "See '%s --help'.\n", cmd.CommandPath())
		return 2
	}
	return 1
}

func rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "postern",
		Short: "An egress proxy for AI agents' sandboxes",
		Long: `Postern is the way out of an agent's sandbox. It terminates TLS, decides each
call, dials an address that it has just checked, and adds a credential that it
reads from Vault or a file for that one call. The agent never holds a token.

Exit status: 0 is yes, 1 is no, 2 is a usage error.`,
		Version:       version(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	config := new(configFlag)
	root.PersistentFlags().StringVarP(&config.path, "config", "c", "", "config `FILE` (default $POSTERN_CONFIG, else ./postern.yaml)")
	root.AddCommand(
		serveCommand(config),
		runCommand(config),
		stdioCommand(config),
		checkCommand(config),
		initCommand(config),
		doctorCommand(config),
		learnCommand(config),
		explainCommand(config.load),
		captureCommand(config.load),
		toolsCommand(config),
		presetsCommand(),
		trustCommand(config),
		caCommand(config),
		vaultCommand(config.load),
		approvalsCommand(config),
		sandboxCommand(config),
		auditCommand(config),
		contractCommand(config),
		versionCommand(),
	)
	return root
}

// group makes parent a command that just holds others. Without one of them, it is a usage error.
func group(parent *cobra.Command, children ...*cobra.Command) *cobra.Command {
	parent.AddCommand(children...)
	parent.Args = cobra.NoArgs
	parent.RunE = func(*cobra.Command, []string) error {
		var names []string
		for _, child := range parent.Commands() {
			names = append(names, child.Name())
		}
		return usageError{fmt.Errorf("%s needs one of: %s", parent.Name(), strings.Join(names, ", "))}
	}
	return parent
}

// configFlag finds the config file.
type configFlag struct{ path string }

// named is the file that the user asked for, or "".
func (c *configFlag) named() string { return cmp.Or(c.path, os.Getenv("POSTERN_CONFIG")) }

func (c *configFlag) file() string { return cmp.Or(c.named(), "postern.yaml") }

func (c *configFlag) load() (*rules.Policy, error) {
	policy, err := service.Load(c.file())
	if errors.Is(err, fs.ErrNotExist) && c.named() == "" {
		return nil, errors.New("there is no postern.yaml here: write one with `postern init`, or name one with --config or POSTERN_CONFIG")
	}
	return policy, err
}

// stateDir is that of the config that serve would read, or with no config, the default.
func (c *configFlag) stateDir() (string, error) { return c.stateDirOf(service.Load(c.file())) }

// hatchDir is stateDir for reaching a running Postern, which must work while its config is refused.
func (c *configFlag) hatchDir() (string, error) { return c.stateDirOf(rules.Load(c.file())) }

func (c *configFlag) stateDirOf(policy *rules.Policy, err error) (string, error) {
	switch {
	case err == nil && policy.Settings().StateDir != "":
		return policy.Settings().StateDir, nil
	case err == nil, errors.Is(err, fs.ErrNotExist) && c.named() == "":
		return rules.DefaultStateDir()
	}
	return "", err
}

// jsonFlag gives a command --json, and returns a function that prints its result in the chosen form.
func jsonFlag[T fmt.Stringer](cmd *cobra.Command) func(T) error {
	asJSON := cmd.Flags().Bool("json", false, "print JSON")
	return func(result T) error {
		if !*asJSON {
			_, err := fmt.Fprint(cmd.OutOrStdout(), result)
			return err
		}
		encoder := json.NewEncoder(cmd.OutOrStdout())
		encoder.SetIndent("", "  ")
		return encoder.Encode(result)
	}
}
