package main

import (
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
		own := policy.Settings().Vault
		own.Auth = rules.VaultAuth{} // Postern's own login may not exist until this policy does
		var acl vaultcreds.ACL
		var guessed []string
		for _, settings := range []rules.VaultSettings{own, policy.Settings().Vault} {
			reader, err := vaultcreds.New(vaultcreds.Options{Vault: settings, UseVault: true})
			if err != nil {
				reader = new(vaultcreds.Reader)
			}
			acl, guessed = reader.LeastPrivilege(cmd.Context(), policy)
			if reader.Close(); guessed == nil {
				return show(acl)
			}
		}
		fmt.Fprintf(os.Stderr, "postern: Vault did not say what engine holds %s, so the policy covers KV 1, KV 2 and leases there, "+
			"and takes the first segment for the mount; log in to Vault, and list the workspaces, for an exact one\n", strings.Join(guessed, ", "))
		return show(acl)
	}
	return group(&cobra.Command{Use: "vault", Short: "Set up Vault for Postern"}, cmd)
}
