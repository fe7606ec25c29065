package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/postern-proxy/postern/internal/capture"
	"github.com/postern-proxy/postern/rules"
)

func captureCommand(load func() (*rules.Policy, error)) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "capture",
		Short: "Make Postern the only way out of a network interface",
		Long: `Capture manages the nftables rules that send an interface's TCP and DNS to
Postern and drop the rest. Sandboxes behind it need no proxy setting. The rules
stay in force while Postern is stopped, until they are removed or Linux restarts.`,
		Example: "  sudo postern capture apply --interface sandbox0",
	}
	c := capturer{load}
	cmd.AddCommand(
		captureVerb("print", "Print the rules, as input for nft -f", c.print),
		captureVerb("apply", "Load or replace the rules in one step (needs root)", c.apply),
		captureVerb("remove", "Delete the rules, leaving the interface uncaptured (needs root)", c.remove),
	)
	return group(cmd)
}

func captureVerb(verb, short string, run func(*cobra.Command, capture.Interface) error) *cobra.Command {
	cmd := &cobra.Command{Use: verb + " --interface IF", Short: short}
	name := cmd.Flags().String("interface", "", "the veth, tap or bridge `IF` at which the sandboxes' traffic arrives")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if *name == "" || len(args) > 0 {
			return usageError{fmt.Errorf("capture %s takes --interface IF and no arguments", verb)}
		}
		iface, err := capture.ParseInterface(*name)
		if err != nil {
			return usageError{err}
		}
		return run(cmd, iface)
	}
	return cmd
}

type capturer struct {
	load func() (*rules.Policy, error)
}

func (c capturer) listeners() (capture.Listeners, error) {
	policy, err := c.load()
	if err != nil {
		return capture.Listeners{}, err
	}
	listen := policy.Settings().Listen
	return capture.Listeners{Transparent: listen.Transparent, DNS: listen.DNS}, nil
}

func (c capturer) print(cmd *cobra.Command, iface capture.Interface) error {
	to, err := c.listeners()
	if err != nil {
		return err
	}
	ruleset, err := capture.Ruleset(iface, to)
	if err != nil {
		return err
	}
	_, err = fmt.Fprint(cmd.OutOrStdout(), ruleset)
	return err
}

func (c capturer) apply(cmd *cobra.Command, iface capture.Interface) error {
	to, err := c.listeners()
	if err != nil {
		return err
	}
	if err := capture.Apply(cmd.Context(), iface, to); err != nil {
		return err
	}
	fmt.Fprintf(cmd.ErrOrStderr(), "%s is captured by table %s\n", iface, iface.Table())
	if !to.DNS.IsValid() {
		fmt.Fprintln(cmd.ErrOrStderr(), "listen.dns is not set, so DNS queries are dropped")
	}
	return nil
}

// remove reads no config, so that a broken one cannot stand in its way.
func (capturer) remove(cmd *cobra.Command, iface capture.Interface) error {
	if err := capture.Remove(cmd.Context(), iface); err != nil {
		return err
	}
	fmt.Fprintf(cmd.ErrOrStderr(), "%s is not captured\n", iface)
	return nil
}
