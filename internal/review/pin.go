package review

import (
	"context"
	"fmt"
	"io"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/renameio/v2"

	"github.com/postern-proxy/postern/internal/tools"
	"github.com/postern-proxy/postern/rules"
)

// Operator is the person who reviews.
type Operator struct {
	Out    io.Writer
	Agrees func(question string) bool
}

// Pin shows each difference and writes the accepted ones to the lock, a server at a time.
// A server that cannot be listed keeps its pins and does not hold up the others.
func (s Scope) Pin(ctx context.Context, operator Operator) error {
	var unfinished []string
	for _, route := range s.routes {
		complete, err := s.pinServer(ctx, route, operator)
		if err != nil {
			return err
		}
		if !complete {
			unfinished = append(unfinished, route.Name())
		}
	}
	if unfinished != nil {
		return fmt.Errorf("not everything could be pinned for %s", strings.Join(unfinished, ", "))
	}
	return nil
}

func (s Scope) pinServer(ctx context.Context, route *rules.Route, operator Operator) (complete bool, err error) {
	lock, err := tools.ReadLock(s.policy.LockFile())
	if err != nil {
		return false, err
	}
	if route.Server() != nil {
		fmt.Fprint(operator.Out, describeCommand(route))
		if !operator.Agrees("Run it?") {
			return true, nil
		}
	}
	server := s.examine(ctx, route, lock.Pins(route.Name()))
	fmt.Fprint(operator.Out, server.heading())
	complete = server.Error == ""
	var accepted []Change
	for _, change := range server.Changes {
		fmt.Fprint(operator.Out, "\n", change)
		if change.Status == Unpinnable {
			complete = false
		} else if operator.Agrees(change.question()) {
			accepted = append(accepted, change)
		}
	}
	if accepted == nil {
		return complete, nil
	}
	if err := record(s.policy.LockFile(), route.Name(), accepted); err != nil {
		return false, err
	}
	fmt.Fprintf(operator.Out, "\n%s: wrote %d of %d changes to %s\n", route.Name(), len(accepted), len(server.Changes), s.policy.LockFile())
	return complete, nil
}

func (c Change) question() string {
	if c.Status == Gone {
		return "Remove the pin?"
	}
	return "Pin it?"
}

func describeCommand(route *rules.Route) string {
	var out strings.Builder
	server := route.Server()
	fmt.Fprintf(&out, "%s is a local server. Listing its tools runs this, in a jail:\n", route.Name())
	fmt.Fprintf(&out, "  command  %+q\n  dir      %+q\n  env      %+q\n", server.Command, server.Dir, server.Env)
	for _, path := range slices.Sorted(maps.Keys(server.SHA256)) {
		fmt.Fprintf(&out, "  sha256   %s %+q\n", server.SHA256[path], path)
	}
	return out.String()
}

// record reads the lock afresh, since a review takes long enough for it to have changed.
func record(path, server string, accepted []Change) error {
	lock, err := tools.ReadLock(path)
	if err != nil {
		return err
	}
	pins := lock.Pins(server)
	for _, change := range accepted {
		change.accept(&pins)
	}
	lock.Set(server, pins)
	return replace(path, lock.Bytes())
}

// replace writes a file in one step. The mode is not kept: a running jail leaves a private stand-in for a missing lock.
func replace(path string, data []byte) error {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	file, err := renameio.NewPendingFile(path, renameio.WithTempDir(filepath.Dir(path)), renameio.WithPermissions(0o644))
	if err != nil {
		return fmt.Errorf("writing %s: %w", path, err)
	}
	defer func() { _ = file.Cleanup() }()
	if _, err := file.Write(data); err != nil {
		return err
	}
	return file.CloseAtomicallyReplace()
}
