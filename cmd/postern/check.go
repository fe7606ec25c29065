package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"github.com/postern-proxy/postern/internal/review"
	"github.com/postern-proxy/postern/rules"
)

type checkResult struct {
	File     string   `json:"file"`
	Valid    bool     `json:"valid"`
	Routes   int      `json:"routes"`
	Warnings []string `json:"warnings,omitempty"`
	Error    string   `json:"error,omitempty"`
}

func (r checkResult) String() string {
	if !r.Valid {
		return "" // the error goes to standard error
	}
	var text strings.Builder
	for _, warning := range r.Warnings {
		fmt.Fprintf(&text, "warning: %s\n", warning)
	}
	fmt.Fprintf(&text, "%s is valid: %s\n", r.File, english.Plural(r.Routes, "route", ""))
	return text.String()
}

func checkCommand(config *configFlag) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "check",
		Short: "Validate the config",
		Long:  "Validate the config, and its MCP overrides against postern.lock,\noffline: no secret is read and no socket is opened.",
		Args:  cobra.NoArgs,
	}
	show := jsonFlag[checkResult](cmd)
	cmd.RunE = func(*cobra.Command, []string) error {
		policy, err := config.load()
		var toolWarnings []string
		if err == nil {
			toolWarnings, err = review.Check(policy)
		}
		if err != nil {
			_ = show(checkResult{File: config.file(), Error: err.Error()})
			return err
		}
		// A preset's parts count as the one entry that they came from.
		entries := slices.CompactFunc(policy.Routes(), func(a, b *rules.Route) bool { return a.Line() == b.Line() && a.Name() == b.Name() })
		return show(checkResult{File: config.file(), Valid: true, Routes: len(entries), Warnings: append(policy.Warnings(), toolWarnings...)})
	}
	return cmd
}
