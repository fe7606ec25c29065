// Package doctor tests what a config needs from the machine and the network.
// It connects to origins but sends them no request, and reads secrets but shows none.
package doctor

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"

	"golang.org/x/sync/errgroup"

	"github.com/postern-proxy/postern/internal/service"
	"github.com/postern-proxy/postern/rules"
)

const (
	checkTimeout = 15 * time.Second
	checksAtOnce = 16
)

// Status is how a check ended.
type Status string

// The statuses. Only Fail makes a Report unhealthy.
const (
	OK   Status = "ok"
	Warn Status = "warn"
	Fail Status = "fail"
	Skip Status = "skip"
)

// Finding is the result of one check.
type Finding struct {
	Check  string `json:"check"`
	Status Status `json:"status"`
	Detail string `json:"detail"`
	Fix    string `json:"fix,omitempty"`
}

func passed(detail string) Finding      { return Finding{Status: OK, Detail: detail} }
func skipped(detail string) Finding     { return Finding{Status: Skip, Detail: detail} }
func warned(detail, fix string) Finding { return Finding{Status: Warn, Detail: detail, Fix: fix} }
func failed(detail, fix string) Finding { return Finding{Status: Fail, Detail: detail, Fix: fix} }

// check is one thing to test. Checks run side by side.
type check struct {
	name string
	run  func(context.Context) Finding
}

// known is a check whose result is already in.
func known(name string, finding Finding) check {
	return check{name, func(context.Context) Finding { return finding }}
}

// Report is every finding, in a fixed order.
type Report struct {
	Healthy  bool      `json:"healthy"`
	Findings []Finding `json:"findings"`
}

func (r Report) String() string {
	var text strings.Builder
	for _, f := range r.Findings {
		fmt.Fprintf(&text, "%-4s  %s: %s\n", f.Status, oneLine(f.Check), oneLine(f.Detail))
		if f.Fix != "" {
			fmt.Fprintf(&text, "      fix: %s\n", oneLine(f.Fix))
		}
	}
	return text.String()
}

func oneLine(text string) string {
	return strings.Join(strings.FieldsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) }), " ")
}

// Examine tests the config at path, or the defaults if path is empty.
func Examine(ctx context.Context, path string) Report {
	policy, checks := configChecks(path)
	var settings rules.Settings
	if policy != nil {
		settings = policy.Settings()
		checks = append(checks, check{"CA", func(context.Context) Finding { return checkCA(settings) }})
		checks = append(checks, listenerChecks(settings.Listen)...)
		outbound, done := outboundChecks(policy)
		defer done()
		checks = append(checks, outbound...)
	}
	return runAll(ctx, append(checks, kernelChecks(settings.Listen)...))
}

// configChecks returns a nil policy for a config that does not load.
func configChecks(path string) (*rules.Policy, []check) {
	policy, err := rules.Parse([]byte("routes: []"), "")
	found := skipped("there is none; `postern init` writes one")
	if path != "" {
		policy, err = rules.Load(path)
		found = passed(path + " is valid")
	}
	if err != nil {
		return nil, []check{known("config", failed(err.Error(), "correct the file, or write a new one with `postern init`"))}
	}
	if err := service.CheckSeals(policy); err != nil {
		return nil, []check{known("config", failed(err.Error(), "keep the config outside the working folder of `postern run`"))}
	}
	checks := []check{known("config", found)}
	for _, warning := range policy.Warnings() {
		checks = append(checks, known("config", warned(warning, "edit "+path)))
	}
	return policy, checks
}

func runAll(ctx context.Context, checks []check) Report {
	findings := make([]Finding, len(checks))
	var running errgroup.Group
	running.SetLimit(checksAtOnce)
	for i, c := range checks {
		running.Go(func() error {
			ctx, cancel := context.WithTimeout(ctx, checkTimeout)
			defer cancel()
			findings[i] = c.run(ctx)
			findings[i].Check = c.name
			return nil
		})
	}
	_ = running.Wait() // a failure is a finding
	return Report{!slices.ContainsFunc(findings, func(f Finding) bool { return f.Status == Fail }), findings}
}
