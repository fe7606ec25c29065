package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/postern-proxy/postern/rules"
	"github.com/postern-proxy/postern/vaultcreds"
)

func vaultCommand(load func() (*rules.Policy, error)) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "policy",
		Short: "Print the least-privilege Vault policy for the config",
		Long: `Print the least-privilege Vault policy for the config. It reads no secret, but asks
Vault what engine each path is in, with your own token (VAULT_TOKEN or
~/.vault-token) if there is one, else with the config's login.`,
		Example: "  postern vault policy | vault policy write postern -",
		Args:    cobra.NoArgs,
	}
	show := jsonFlag[vaultcreds.ACL](cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		policy, err := load()
		if err != nil {
			return err
		}
		if !policy.UsesVault() {
			return errors.New("the config reads nothing from Vault")
		}
		acl, guessed, err := leastPrivilege(cmd.Context(), policy)
		if err != nil {
			fmt.Fprintln(os.Stderr, "postern:", err)
		}
		if guessed != nil {
			fmt.Fprintf(os.Stderr, "postern: Vault did not say what engine holds %s, so the policy covers KV 1, KV 2 and leases there, "+
				"and takes the first segment for the mount; mount the engine and log in to Vault for an exact one\n", strings.Join(guessed, ", "))
		}
		return show(acl)
	}
	return group(&cobra.Command{Use: "vault", Short: "Set up Vault for Postern"}, cmd)
}

// leastPrivilege asks with the user's own token, then with the config's login, and returns the policy with fewer guesses.
// If the settings do not lead to a Vault, the error says why, and every path is a guess.
func leastPrivilege(ctx context.Context, policy *rules.Policy) (best vaultcreds.ACL, guessed []string, err error) {
	best, guessed = new(vaultcreds.Reader).LeastPrivilege(ctx, policy)
	own := policy.Settings().Vault
	own.Auth = rules.VaultAuth{} // Postern's own login may not exist until this policy does
	for _, settings := range []rules.VaultSettings{own, policy.Settings().Vault} {
		if guessed == nil {
			break
		}
		reader, err := vaultcreds.New(vaultcreds.Options{Vault: settings, UseVault: true})
		if err != nil {
			return best, guessed, err
		}
		if acl, unknown := reader.LeastPrivilege(ctx, policy); len(unknown) < len(guessed) {
			best, guessed = acl, unknown
		}
		reader.Close()
	}
	return best, guessed, nil
}
