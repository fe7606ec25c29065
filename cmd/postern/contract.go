package main

import (
	"fmt"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"github.com/postern-proxy/postern/internal/contract"
)

func contractCommand(config *configFlag) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "contract",
		Short: "Print who may do what, as a Markdown table",
		Long: `Print a Markdown table of every route and pinned tool: its identity, limits, side
effect and approval. Broad authority is flagged below the table. It works
offline, from the config and postern.lock, and reads no secret.`,
		Args: cobra.NoArgs,
	}
	strict := cmd.Flags().Bool("strict", false, "exit with 1 if any broad authority is flagged")
	show := jsonFlag[contract.Contract](cmd)
	cmd.RunE = func(*cobra.Command, []string) error {
		policy, err := config.load()
		if err != nil {
			return err
		}
		terms, err := contract.Of(policy)
		if err != nil {
			return err
		}
		if err := show(terms); err != nil || !*strict || len(terms.Flags) == 0 {
			return err
		}
		return fmt.Errorf("the contract has %s of broad authority", english.Plural(len(terms.Flags), "flag", ""))
	}
	return cmd
}
