// Testreport runs go test with the arguments after "--". It shows the output
// of what failed, lists what was skipped and why, and ends with the totals.
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
)

func main() {
	failOnSkip := flag.Bool("fail-on-skip", false, "fail if any test was skipped")
	flag.Parse()
	r := newReport(os.Stdout)
	err := errors.Join(goTest(r, flag.Args()), r.verdict(*failOnSkip))
	if err != nil {
		fmt.Println(err)
	}
	r.summarize()
	if err != nil {
		os.Exit(1)
	}
}

func goTest(r *report, args []string) error {
	cmd := exec.Command("go", append([]string{"test", "-json"}, args...)...)
	cmd.Stderr = os.Stderr
	events, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	readErr := r.read(events)
	events.Close()
	if err := errors.Join(readErr, cmd.Wait()); err != nil {
		return fmt.Errorf("go test: %w", err)
	}
	return nil
}
