package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/postern-proxy/postern/internal/control"
	"github.com/postern-proxy/postern/internal/fleet"
	"github.com/postern-proxy/postern/internal/signed"
	"github.com/postern-proxy/postern/internal/visible"
	"github.com/postern-proxy/postern/rules"
	"github.com/postern-proxy/postern/vaultcreds"
)

func sandboxCommand(config *configFlag) *cobra.Command {
	parent := &cobra.Command{
		Use:   "sandbox",
		Short: "Add, list and remove short-lived sandboxes",
		Long: `Add, list and remove sandboxes while Postern runs. These commands reach the serve
of yours that uses the config's state folder. With --url they reach an admin
listener instead, and sign with the first of the config's admin.control_keys.`,
	}
	f := &fleetFlags{config: config}
	parent.PersistentFlags().StringVar(&f.url, "url", "", "the admin listener's `URL`")
	parent.PersistentFlags().StringVar(&f.caFile, "ca-file", "", "trust the roots in `FILE` for --url")
	return group(parent, f.addCommand(), f.listCommand(), f.removeCommand())
}

// fleetFlags find the control API, once they are parsed.
type fleetFlags struct {
	config      *configFlag
	url, caFile string
}

func (f *fleetFlags) reach(ctx context.Context) (control.Client, error) {
	policy, err := f.config.load()
	if f.url == "" {
		shared := policy != nil && policy.Settings().Store.Redis != ""
		dir, err := f.config.hatchDir()
		if err != nil {
			return nil, err
		}
		return control.Local(ctx, dir, shared)
	}
	if err != nil {
		return nil, err
	}
	key, err := firstControlKey(ctx, policy.Settings())
	if err != nil {
		return nil, err
	}
	return control.Remote(f.url, f.caFile, key)
}

func firstControlKey(ctx context.Context, settings rules.Settings) (signed.Key, error) {
	if settings.Admin.ControlKeys == nil {
		return "", errors.New("--url needs a config with admin.control_keys")
	}
	secret := settings.Admin.ControlKeys[0]
	reader, err := vaultcreds.New(vaultcreds.Options{Vault: settings.Vault, UseVault: secret.Vault.Path != ""})
	if err != nil {
		return "", err
	}
	defer reader.Close()
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	keys, err := signed.ReadKeys(ctx, []rules.Secret{secret}, reader.Value)
	if err != nil {
		return "", fmt.Errorf("%s: %w", secret.Source(), err)
	}
	return keys[0], nil
}

// fleetAction has a command ask the control API one thing, and print the result.
func fleetAction[T fmt.Stringer](f *fleetFlags, cmd *cobra.Command, act func(control.Client, []string) (T, error)) *cobra.Command {
	show := jsonFlag[T](cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		client, err := f.reach(cmd.Context())
		if err != nil {
			return err
		}
		result, err := act(client, args)
		if err != nil {
			return err
		}
		return show(result)
	}
	return cmd
}

func (f *fleetFlags) addCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "add NAME",
		Short: "Add a sandbox, and print its token",
		Long: `Add a sandbox. Unless it is known by --source, this prints its token or key, and
nothing will show that again. A client sends a token as http://NAME:TOKEN@PROXY.
If the config lists no sandboxes, loopback clients then need a token or key too,
until serve restarts: otherwise a sandbox could leave its own out.`,
		Args: cobra.ExactArgs(1),
	}
	var request fleet.Request
	flags := cmd.Flags()
	flags.StringVar((*string)(&request.Workspace), "workspace", "", "the workspace, by `NAME`, whose credentials it uses")
	flags.StringArrayVar(&request.Routes, "route", nil, "a route, by `NAME`, that it may use; repeat for more (default every route)")
	flags.StringArrayVar(&request.Approvers, "approver", nil, "a `PERSON` who approves its calls; repeat for more")
	flags.Func("source", "know it by its `ADDRESS`, not by a token", func(s string) error { return request.Source.UnmarshalText([]byte(s)) })
	flags.Func("rate", "limit its calls to a `RATE` such as 50/s", func(s string) error { return request.Limits.Rate.UnmarshalText([]byte(s)) })
	flags.Func("concurrency", "limit it to `N` calls at once", func(s string) error { return request.Limits.Concurrency.UnmarshalText([]byte(s)) })
	lifetime := flags.Duration("lifetime", time.Hour, "how long it lasts")
	signs := flags.Bool("signed", false, "give it a key to sign each request with, not a token")
	cmd.MarkFlagsMutuallyExclusive("source", "signed")
	return fleetAction(f, cmd, func(client control.Client, args []string) (addedSandbox, error) {
		request.Name, request.Lifetime, request.Proof = args[0], new(int64(*lifetime/time.Second)), fleet.ByToken
		if flags.Changed("source") {
			request.Proof = fleet.BySource
		} else if *signs {
			request.Proof = fleet.ByKey
		}
		added, err := client.Add(cmd.Context(), request)
		return addedSandbox{added}, err
	})
}

func (f *fleetFlags) listCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "list", Short: "List the sandboxes that were added", Args: cobra.NoArgs}
	return fleetAction(f, cmd, func(client control.Client, _ []string) (sandboxList, error) { return client.List(cmd.Context()) })
}

func (f *fleetFlags) removeCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "remove NAME", Short: "End a sandbox, with its open calls, handles and approvals", Args: cobra.ExactArgs(1)}
	return fleetAction(f, cmd, func(client control.Client, args []string) (removedSandbox, error) {
		removed, err := client.Remove(cmd.Context(), args[0])
		return removedSandbox{removed}, err
	})
}

type addedSandbox struct{ fleet.Added }

// String is the secret alone, for a shell to capture.
func (a addedSandbox) String() string {
	if a.Proof == fleet.BySource {
		return visible.Text(fmt.Sprintf("Added %s at %s.", a.Name, a.Source)) + "\n"
	}
	return visible.Text(a.Token+string(a.Key)) + "\n"
}

type removedSandbox struct{ fleet.Sandbox }

func (r removedSandbox) String() string { return "Removed " + visible.Text(r.Name) + ".\n" }

type sandboxList []fleet.Sandbox

func (l sandboxList) String() string {
	if len(l) == 0 {
		return "No sandbox has been added.\n"
	}
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "NAME\tWORKSPACE\tKNOWN BY\tEXPIRES\tROUTES")
	for _, s := range l {
		proof, routes := string(s.Proof), strings.Join(s.Routes, ", ")
		if s.Source.IsValid() {
			proof = s.Source.String()
		}
		if s.Routes == nil {
			routes = "(all)"
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\n",
			visible.Text(s.Name), s.Workspace, visible.Text(proof), s.Expires.Format(time.RFC3339), visible.Text(routes))
	}
	_ = table.Flush()
	return text.String()
}
