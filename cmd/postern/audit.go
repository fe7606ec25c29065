package main

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"github.com/postern-proxy/postern/internal/audit"
)

type auditResult struct {
	File  string `json:"file"`
	Valid bool   `json:"valid"`
	audit.Report
	Error string `json:"error,omitempty"`
}

func (r auditResult) String() string {
	if !r.Valid {
		return "" // the error goes to standard error
	}
	text := fmt.Sprintf("%s holds: %s\n", r.File, english.Plural(int(r.Seq), "entry", "entries"))
	if r.Seq > 0 {
		text += "The last has the hash " + r.Hash + "\n"
	}
	if r.Torn {
		text += "An incomplete line follows, as a crash can leave one. No call was sent on the strength of it.\n"
	}
	return text
}

func auditCommand(config *configFlag) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "verify [FILE]",
		Short: "Check the record of writes for an edit, a gap or a reordering",
		Long: `Check the record of writes, by default audit.jsonl in the state folder, for an
edit, a gap or a reordering. A chain cannot show that its end was cut off, or
that it was written anew: for that, keep the last hash elsewhere and give it to
a later check as --anchor.`,
		Args: cobra.MaximumNArgs(1),
	}
	anchor := cmd.Flags().String("anchor", "", "the `HASH` of an entry that the record must still hold")
	show := jsonFlag[auditResult](cmd)
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		if len(args) == 0 {
			dir, err := config.stateDir()
			if err != nil {
				return err
			}
			args = []string{filepath.Join(dir, audit.FileName)}
		}
		file, err := os.Open(args[0])
		if err != nil {
			return err
		}
		defer file.Close()
		report, err := audit.Verify(file, *anchor)
		if err != nil {
			_ = show(auditResult{File: args[0], Report: report, Error: err.Error()})
			return fmt.Errorf("%s: %w", args[0], err)
		}
		return show(auditResult{File: args[0], Valid: true, Report: report})
	}
	return group(&cobra.Command{Use: "audit", Short: "Check the record of writes"}, cmd)
}
