package review

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/internal/tools"
	"github.com/postern-proxy/postern/internal/visible"
	"github.com/postern-proxy/postern/rules"
)

// Report is how servers differ from the lock.
type Report struct {
	// Same is true if every server answered and none differs.
	Same    bool     `json:"same"`
	Servers []Server `json:"servers"`
}

// Diff compares each server with its pins, and changes nothing.
func (s Scope) Diff(ctx context.Context) (Report, error) {
	lock, err := tools.ReadLock(s.policy.LockFile())
	if err != nil {
		return Report{}, err
	}
	report := Report{Same: true}
	for _, route := range s.routes {
		server := Server{Name: route.Name(), Changes: []Change{}, Error: "it has no pins, so it was not run: see `postern tools pin`"}
		if route.Server() == nil || slices.Contains(lock.Servers(), route.Name()) {
			server = s.examine(ctx, route, lock.Pins(route.Name()))
		}
		report.Same = report.Same && server.Error == "" && len(server.Changes) == 0
		report.Servers = append(report.Servers, server)
	}
	return report, nil
}

func (s Scope) examine(ctx context.Context, route *rules.Route, pins tools.Pins) Server {
	offer, err := s.survey(ctx, route)
	if err == nil {
		return compare(route, pins, offer)
	}
	reason := err.Error()
	if refused, ok := errors.AsType[*refusal.Error](err); ok && refused.Cause != "" {
		reason += " (" + refused.Cause + ")"
	}
	return Server{Name: route.Name(), Changes: []Change{}, Error: visible.Text(reason)}
}

func (r Report) String() string {
	var out strings.Builder
	for _, server := range r.Servers {
		out.WriteString(server.heading())
		for _, change := range server.Changes {
			fmt.Fprint(&out, "\n", change)
		}
	}
	return out.String()
}

func (s Server) heading() string {
	if s.Error != "" {
		return fmt.Sprintf("%s: could not list its tools: %s\n", s.Name, s.Error)
	}
	var out strings.Builder
	fmt.Fprintf(&out, "%s: %d unchanged, %d to review\n", s.Name, s.Unchanged, len(s.Changes))
	for _, warning := range s.Warnings {
		fmt.Fprintf(&out, "%s: warning: %s\n", s.Name, warning)
	}
	return out.String()
}
