package job

import (
	"cmp"
	"fmt"
	"strings"
	"sync"

	"github.com/postern-proxy/postern/internal/jail"
	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/internal/telemetry"
	"github.com/postern-proxy/postern/rules"
)

const maxListed = 10

// A summary counts refusals, with a line for each of the first few kinds.
type summary struct {
	mu       sync.Mutex
	kinds    []kind
	counts   [maxListed]int
	unlisted int
	server   bool // of a local server, which has no flags to allow a host
}

type kind struct {
	host   string
	code   refusal.Code
	remedy string
}

func (s *summary) add(r *telemetry.Record) {
	if r.Refusal == "" {
		return
	}
	k := kind{host: hostOf(r.Target), code: r.Refusal, remedy: remedy(r)}
	switch {
	case s.server && r.Target == (rules.Target{}) && r.Route != "": // a call to the server itself
		k.host, k.remedy = r.Route, strings.NewReplacer("routes[]", "servers[]", "of the route", "of the server").Replace(k.remedy)
	case s.server && r.Refusal == refusal.HostNotAllowed:
		k.remedy = "list a route for it in servers[].routes"
	case s.server && r.Refusal == refusal.PlainHTTPNotAllowed:
		k.remedy = "see the config key plain_http"
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for i := range s.kinds {
		if s.kinds[i] == k {
			s.counts[i]++
			return
		}
	}
	if len(s.kinds) == maxListed {
		s.unlisted++
		return
	}
	s.counts[len(s.kinds)] = 1
	s.kinds = append(s.kinds, k)
}

// hostOf is safe for a terminal, since a Target's host is canonical.
func hostOf(target rules.Target) string {
	if target == (rules.Target{}) {
		return "(no host)"
	}
	return strings.TrimSuffix(target.String(), ":443")
}

func remedy(r *telemetry.Record) string {
	ofEntry := strings.HasPrefix(r.Key, "routes[]") || strings.HasPrefix(r.Key, "servers[]")
	switch {
	case r.Refusal == refusal.HostNotAllowed && r.Target != (rules.Target{}):
		if preset, ok := rules.PresetFor(hostOf(r.Target)); ok {
			return "allow with --preset " + preset
		}
		return "allow with --allow " + hostOf(r.Target)
	case r.Refusal == refusal.PlainHTTPNotAllowed && r.Target != (rules.Target{}):
		return "allow with --allow http://" + strings.TrimSuffix(r.Target.String(), ":80")
	case r.Refusal == refusal.ApprovalRequired:
		return "it needed a person: during the run, see `postern approvals list` in another terminal, approve it, and have the command send it again"
	case r.Refusal == refusal.ApprovalDenied:
		return "a person denied it"
	case r.Refusal == refusal.TargetChanged:
		return "its target changed after the preview, so it needs a new approval"
	case r.Route == rules.Observed && ofEntry: // which is no route that a config can change
		return "it needs a route with " + r.Key + ": see `postern learn`"
	case r.RedirectTo != "":
		return fmt.Sprintf("add %q to redirect_to of the route %q", r.RedirectTo, r.Route)
	case ofEntry && r.Route != "":
		return fmt.Sprintf("see the config key %s of the route %q", r.Key, r.Route)
	case r.Key != "":
		return "see the config key " + r.Key
	}
	return cmp.Or(r.Cause, "no setting allows this")
}

func (s *summary) text(log string) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.kinds) == 0 {
		return ""
	}
	var text strings.Builder
	text.WriteString("postern: refused:\n")
	for i, k := range s.kinds {
		fmt.Fprintf(&text, "  %s (%s, %d×): %s\n", k.host, k.code, s.counts[i], k.remedy)
	}
	if s.unlisted > 0 {
		fmt.Fprintf(&text, "  and %d more\n", s.unlisted)
	}
	fmt.Fprintf(&text, "postern: the log is %s\n", log)
	return text.String()
}

func filesText(f jail.Files) string {
	text := pathsText("could not keep %d of the command's new files or folders", f.Lost)
	for _, dir := range f.Unkept {
		text += fmt.Sprintf("postern: what could not be moved to the home folder is in %q: take what you need, and remove the rest\n", dir)
	}
	return text + pathsText("kept %d of the command's new files or folders under another name, as theirs was taken", f.Renamed)
}

func replacedText(notices error) string {
	if notices == nil {
		return ""
	}
	return "postern: " + strings.ReplaceAll(notices.Error(), "\n", "\npostern: ") + "\n"
}

func pathsText(format string, paths []string) string {
	if len(paths) == 0 {
		return ""
	}
	return fmt.Sprintf("postern: "+format+": %q\n", len(paths), paths[:min(len(paths), maxListed)])
}
