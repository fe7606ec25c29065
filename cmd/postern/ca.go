package main

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/postern-proxy/postern/certs"
	"github.com/postern-proxy/postern/rules"
)

func caCommand(config *configFlag) *cobra.Command {
	status := caStateCommand(config, certs.Status)
	status.Use, status.Short = "status", "Show the roots in ca.pem, and any rotation under way"
	return group(&cobra.Command{Use: "ca", Short: "Show or rotate Postern's own root"}, status, caRotateCommand(config))
}

func caRotateCommand(config *configFlag) *cobra.Command {
	overlap := overlapFlag(7 * 24 * time.Hour)
	cmd := caStateCommand(config, func(dir string) (certs.State, error) { return certs.Rotate(dir, time.Duration(overlap)) })
	cmd.Use, cmd.Short = "rotate", "Replace the root, with time to rebuild images first"
	cmd.Long = `Add a new root to ca.pem. The old one signs until the overlap ends, so rebuild
images before then. Running proxies then switch by themselves, and a minute
later the old root leaves ca.pem and its key is deleted.

During a rotation this adds no further root, and can only bring the switch forward.`
	cmd.Flags().Var(&overlap, "overlap", "how long the old root still signs, as in 7d or 36h; 0 switches at once")
	cmd.Flags().Lookup("overlap").DefValue = "7d"
	return cmd
}

// caStateCommand runs act on the state folder, and prints the outcome.
func caStateCommand(config *configFlag, act func(dir string) (certs.State, error)) *cobra.Command {
	cmd := &cobra.Command{Args: cobra.NoArgs}
	show := jsonFlag[caState](cmd)
	cmd.RunE = func(*cobra.Command, []string) error {
		dir, err := config.stateDir()
		if err != nil {
			return err
		}
		// stateDir has judged whether a config may be absent.
		if policy, err := rules.Load(config.file()); err == nil {
			switch ca := policy.Settings().CA; {
			case ca.VaultMount != "":
				return fmt.Errorf("the root is kept in Vault, at %s: see to it there", ca.VaultMount)
			case ca.CertFile != "":
				return errors.New("the root comes from ca.cert_file: to change it, replace the files and restart")
			}
		}
		state, err := act(dir)
		if err != nil {
			return err
		}
		return show(caState{state})
	}
	return cmd
}

type caState struct{ certs.State }

func (s caState) String() string {
	var text strings.Builder
	for _, root := range s.Roots {
		fmt.Fprintf(&text, "%-8s  %s  expires %s  sha256 %s\n", root.Role, root.Name, root.Expires.Format(time.DateOnly), root.SHA256)
	}
	if !s.SwitchAt.IsZero() {
		fmt.Fprintf(&text, "From %s the new root signs: sandboxes need the present ca.pem by then.\n", s.SwitchAt.Format(time.RFC3339))
		fmt.Fprintf(&text, "At %s the old root leaves ca.pem, and its key is deleted.\n", s.RetireAt.Format(time.RFC3339))
	}
	return text.String()
}

// overlapFlag is a duration that may also be whole days.
type overlapFlag time.Duration

func (*overlapFlag) Type() string     { return "DURATION" }
func (o *overlapFlag) String() string { return time.Duration(*o).String() }

func (o *overlapFlag) Set(text string) error {
	d, err := time.ParseDuration(text)
	if count, ok := strings.CutSuffix(text, "d"); ok {
		var days uint64
		days, err = strconv.ParseUint(count, 10, 16)
		d = time.Duration(days) * 24 * time.Hour
	}
	if err != nil || d < 0 {
		return errors.New("expected a duration such as 7d, 36h or 0")
	}
	*o = overlapFlag(d)
	return nil
}
