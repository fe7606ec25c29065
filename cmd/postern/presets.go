package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/postern-proxy/postern/internal/strictyaml"
	"github.com/postern-proxy/postern/rules"
)

const givenHost = "(the host you give)"

type presetList []rules.Preset

// String is a table of several presets, or the whole of one.
func (l presetList) String() string {
	var text strings.Builder
	if len(l) > 1 {
		table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
		for _, p := range l {
			_, _ = fmt.Fprintf(table, "%s\t%s\n", p.Name, cmp.Or(strings.Join(p.Hosts, ", "), givenHost))
		}
		_ = table.Flush()
		return text.String()
	}
	fmt.Fprintf(&text, "%s: %s\n", l[0].Name, l[0].About)
	for _, part := range l[0].Routes {
		fmt.Fprintf(&text, "\n%s %s", strings.Join(part.Methods, ", "), cmp.Or(part.Host, givenHost))
		if part.NeedsWrite {
			text.WriteString(", with access: write")
		}
		for _, row := range [][2]string{
			{"paths", cmp.Or(strings.Join(part.Paths, "\n               "), "any")},
			{"credential", cmp.Or(part.KeyHeader, "none")},
			{"dummy keys", strings.Join(part.SandboxEnv, ", ")},
			{"redirects", strings.Join(part.RedirectTo, ", ")},
			{"limits", part.Limits},
		} {
			if row[1] != "" {
				fmt.Fprintf(&text, "\n  %-12s %s", row[0], row[1])
			}
		}
		text.WriteString("\n")
	}
	return text.String()
}

func presetsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "presets [NAME]",
		Short: "List the presets, or show what one opens",
		Args:  cobra.MaximumNArgs(1),
	}
	show := jsonFlag[presetList](cmd)
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		all := rules.Presets()
		if len(args) == 0 {
			return show(all)
		}
		var names []string
		for _, p := range all {
			names = append(names, p.Name)
		}
		i := slices.Index(names, strings.ToLower(args[0]))
		if i < 0 {
			return usageError{fmt.Errorf("no preset is named %q; %s", args[0], strictyaml.Suggest(args[0], names))}
		}
		return show(all[i : i+1])
	}
	return cmd
}
