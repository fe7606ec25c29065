package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
)

// name is a test, or a whole package if Test is empty.
type name struct{ Package, Test string }

// event is a line of go test -json.
type event struct {
	name
	Action  string
	Output  string
	Elapsed float64
}

type report struct {
	out            io.Writer
	running        map[name][]string // the output so far
	failedPackages map[string]bool
	passed, failed int
	skipped        []string
}

func newReport(out io.Writer) *report {
	return &report{out: out, running: map[name][]string{}, failedPackages: map[string]bool{}}
}

func (r *report) read(events io.Reader) error {
	for decoder := json.NewDecoder(events); ; {
		var e event
		if err := decoder.Decode(&e); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		switch e.Action {
		case "build-output":
			fmt.Fprint(r.out, e.Output)
		case "output":
			r.running[e.name] = append(r.running[e.name], e.Output)
		case "pass", "skip", "fail":
			if e.Test == "" {
				r.endPackage(e)
			} else {
				r.endTest(e)
			}
			delete(r.running, e.name)
		}
	}
}

func (r *report) endTest(e event) {
	switch e.Action {
	case "pass":
		r.passed++
	case "skip":
		reason := slices.DeleteFunc(r.running[e.name], func(line string) bool {
			return strings.HasPrefix(line, "=== ") || strings.HasPrefix(line, "--- ")
		})
		r.skipped = append(r.skipped, fmt.Sprintf("skipped %s %s\n%s", e.Package, e.Test, strings.Join(reason, "")))
	case "fail":
		r.fail(e.name)
	}
}

func (r *report) endPackage(e event) {
	switch e.Action {
	case "pass":
		fmt.Fprintf(r.out, "ok  \t%s\t%.3fs\n", e.Package, e.Elapsed)
	case "fail":
		// A timeout or a crash leaves tests with no result of their own.
		for test := range r.running {
			if test.Package == e.Package && test.Test != "" {
				r.fail(test)
			}
		}
		if !r.failedPackages[e.Package] {
			r.failed++ // it did not build, or it failed outside any test
		}
		r.show(e.name)
	}
}

func (r *report) fail(test name) {
	r.failed++
	r.failedPackages[test.Package] = true
	r.show(test)
}

func (r *report) show(n name) {
	fmt.Fprint(r.out, strings.Join(r.running[n], ""))
	delete(r.running, n)
}

func (r *report) verdict(failOnSkip bool) error {
	switch {
	case r.failed > 0:
		return errors.New("tests failed")
	case failOnSkip && len(r.skipped) > 0:
		return errors.New("no test may be skipped in this run")
	}
	return nil
}

func (r *report) summarize() {
	fmt.Fprint(r.out, strings.Join(r.skipped, ""))
	fmt.Fprintf(r.out, "%d passed, %d failed, %d skipped\n", r.passed, r.failed, len(r.skipped))
}
