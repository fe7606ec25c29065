package main

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/postern-proxy/postern/internal/approval"
	"github.com/postern-proxy/postern/internal/hatch"
)

func approvalsCommand(config *configFlag) *cobra.Command {
	parent := &cobra.Command{
		Use:   "approvals",
		Short: "Decide the calls that wait for a person",
		Long: `Decide the calls that wait for a person. These commands reach every serve, run
and stdio of yours that uses the state folder, and you are the approver. If a
config sets state_dir, name that config here too.`,
	}
	d := desks{config}
	return group(parent, d.listCommand(), d.showCommand(), d.approveCommand(), d.denyCommand(), d.openCommand())
}

// desks finds the running processes, once the flags are parsed.
type desks struct{ config *configFlag }

func (d desks) reach() (hatch.Approvals, error) {
	dir, err := d.config.hatchDir()
	return hatch.Approvals{StateDir: dir, Warn: func(err error) { fmt.Fprintln(os.Stderr, "postern: warning:", err) }}, err
}

// waiting also says so if there is nobody to ask, which usually means the wrong state folder.
func (d desks) waiting(cmd *cobra.Command) (hatch.Waiting, error) {
	approvals, err := d.reach()
	if err != nil {
		return hatch.Waiting{}, err
	}
	waiting, err := approvals.Waiting(cmd.Context())
	if err == nil && len(waiting.Answered) == 0 {
		fmt.Fprintf(os.Stderr, "postern: no serve, run or stdio answers in %s; for another state folder, name its config with --config\n", approvals.StateDir)
	}
	return waiting, err
}

func (d desks) find(cmd *cobra.Command, id string) (hatch.Held, shownCall, error) {
	approvals, err := d.reach()
	if err != nil {
		return hatch.Held{}, shownCall{}, err
	}
	held, err := approvals.Show(cmd.Context(), id)
	if err != nil {
		return held, shownCall{}, fmt.Errorf("%q: %w", id, err)
	}
	call, err := held.Call()
	return held, shownCall{held.Detail, call}, err
}

func (d desks) listCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "list", Short: "List the waiting calls, oldest first", Args: cobra.NoArgs}
	show := jsonFlag[callList](cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		waiting, err := d.waiting(cmd)
		if err != nil {
			return err
		}
		return show(waiting.Calls)
	}
	return cmd
}

func (d desks) showCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "show ID", Short: "Print a call's exact arguments, and what it will change", Args: cobra.ExactArgs(1)}
	show := jsonFlag[shownCall](cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		_, call, err := d.find(cmd, args[0])
		if err != nil {
			return err
		}
		return show(call)
	}
	return cmd
}

func (d desks) approveCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "approve ID", Short: "Show a call, and let it run once", Args: cobra.ExactArgs(1)}
	yes := cmd.Flags().BoolP("yes", "y", false, "approve without asking")
	show := jsonFlag[decision](cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if !*yes && (!isTerminal(os.Stdin) || !isTerminal(os.Stderr)) {
			return usageError{errors.New("there is no terminal to ask on: read `postern approvals show ID`, then pass --yes")}
		}
		held, call, err := d.find(cmd, args[0])
		if err != nil {
			return err
		}
		if held.Status != approval.Pending {
			return fmt.Errorf("%s is already %s", held.ID, held.Status)
		}
		fmt.Fprintln(os.Stderr, call)
		if !*yes && !agrees("Let "+describe(held.Summary)+" run once?") {
			return errors.New("nothing was decided: the call still waits")
		}
		return decide(cmd, held, hatch.Approve, show)
	}
	return cmd
}

func (d desks) denyCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "deny ID", Short: "Refuse a call, and its retries", Args: cobra.ExactArgs(1)}
	cmd.Flags().BoolP("yes", "y", false, "has no effect: deny never asks")
	show := jsonFlag[decision](cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		held, _, err := d.find(cmd, args[0])
		if err != nil {
			return err
		}
		return decide(cmd, held, hatch.Deny, show)
	}
	return cmd
}

func decide(cmd *cobra.Command, held hatch.Held, verb hatch.Verb, show func(decision) error) error {
	summary, err := held.Decide(cmd.Context(), verb)
	if err != nil {
		return err
	}
	return show(decision(summary))
}

func isTerminal(file *os.File) bool { return term.IsTerminal(int(file.Fd())) }

func agrees(question string) bool {
	fmt.Fprint(os.Stderr, question, " [y/N] ")
	answer, _ := bufio.NewReader(os.Stdin).ReadString('\n') // at the end of input the answer is empty, which is no
	answer = strings.ToLower(strings.TrimSpace(answer))
	return answer == "y" || answer == "yes"
}

func (d desks) openCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "open",
		Short: "Print a one-time link to the approval page, and open it on a desktop",
		Long: `Print a link that signs you in to the approval page once. On a desktop's terminal
it also starts a browser. Each process has its own page: there is a link for
each that has waiting calls, or else for each serve, or else for every process.`,
		Args: cobra.NoArgs,
	}
	show := jsonFlag[pageLinks](cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		waiting, err := d.waiting(cmd)
		if err != nil {
			return err
		}
		var links pageLinks
		for _, process := range waiting.Pages() {
			if url, err := process.Link(cmd.Context()); err != nil {
				fmt.Fprintf(os.Stderr, "postern: %s: %v\n", process, err)
			} else {
				links = append(links, pageLink{process, url})
			}
		}
		if links == nil {
			return exitStatus(1)
		}
		if opener := browserOpener(); opener != "" && isTerminal(os.Stdout) && !cmd.Flags().Changed("json") {
			for _, link := range links {
				browser := exec.Command(opener, link.URL)
				browser.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
				_ = browser.Start() // the printed link serves as well
			}
		}
		return show(links)
	}
	return cmd
}

// browserOpener returns the program that opens a URL on this desktop, or "" if the person is not at one.
func browserOpener() string {
	switch {
	case os.Getenv("SSH_CONNECTION") != "":
		return ""
	case runtime.GOOS == "darwin":
		return "open"
	case os.Getenv("DISPLAY") != "" || os.Getenv("WAYLAND_DISPLAY") != "":
		return "xdg-open"
	}
	return ""
}
