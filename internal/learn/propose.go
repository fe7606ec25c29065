package learn

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/postern-proxy/postern/internal/draft"
	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/rules"
)

// NoConfig is the base for a proposal that starts from nothing.
const NoConfig = "# Proposed by postern learn. The job chose these hosts: keep only those that you trust.\nroutes: []\n"

// Proposal is a valid config, and what a person must still decide. The notes are also comments at its end.
type Proposal struct {
	Config string   `json:"config"`
	Notes  []string `json:"notes,omitempty"`
}

func (p Proposal) String() string { return p.Config }

type proposal struct {
	log    *Log
	policy *rules.Policy
	config *draft.Config
	listed map[string]bool // the hosts and wildcards of policy
	notes  []string
}

// Propose adds what the log's calls needed to base, a config whose relative paths start at dir.
func (l *Log) Propose(base []byte, dir string) (Proposal, error) {
	if l.understood == 0 && l.skipped > 0 {
		return Proposal{}, errors.New("no line is from Postern's JSON log; on a terminal, `postern serve` needs --json")
	}
	p := &proposal{log: l, listed: map[string]bool{}}
	var err error
	if p.policy, err = rules.Parse(base, dir); err != nil {
		return Proposal{}, err
	}
	if p.config, err = draft.Open(base, dir); err != nil {
		return Proposal{}, err
	}
	p.config.StopObserving()
	l.followRedirects()
	p.amendRoutes()
	p.addRoutes()
	if l.overflowed {
		p.note("The log is too varied to learn in full: at most %d hosts are kept, and %d methods or redirects of each.", maxSubjects, maxListed)
	}
	text, err := p.config.Text(p.notes)
	return Proposal{text, p.notes}, err
}

func (p *proposal) note(format string, args ...any) {
	p.notes = append(p.notes, fmt.Sprintf(format, args...))
}

// followRedirects passes on what is unknown of a refused redirect to the host that it named.
// If that host gets a route, the redirected call goes by it, and not under the first route's limits.
func (l *Log) followRedirects() {
	for _, from := range slices.Concat(slices.Collect(maps.Values(l.hosts)), slices.Collect(maps.Values(l.routes))) {
		for _, to := range from.redirects {
			target, _ := rules.ParseTarget(to, true) // record has parsed it
			if u := l.hosts[target]; u != nil {
				u.measure(&line{Refusal: refusal.RedirectNotAllowed, RedirectTo: to})
			}
		}
	}
}

// routed reports whether the config already decides calls to a host. A second route could get around the first one's rules.
func (p *proposal) routed(host string) bool {
	for i, c := range host {
		if c == '.' && p.listed["*"+host[i:]] {
			return true
		}
	}
	return p.listed[host]
}

func (p *proposal) amendRoutes() {
	byName := map[string][]*rules.Route{}
	for _, route := range p.policy.Routes() {
		p.listed[route.Host()] = true
		byName[route.Name()] = append(byName[route.Name()], route)
	}
	missing := false
	for _, name := range slices.Sorted(maps.Keys(p.log.routes)) {
		if routes := byName[name]; routes != nil {
			p.amend(routes, p.log.routes[name])
		} else {
			missing = true
		}
	}
	if missing {
		p.note("Some calls went by routes that are not here. Name their config with --config, or give run the same --allow and --preset again.")
	}
}

// amend takes the routes that share a name, since the log cannot tell them apart.
func (p *proposal) amend(routes []*rules.Route, u *usage) {
	first := routes[0]
	if u.refusals.private {
		p.note("The route %s has a private address. To allow it, add: addresses: [ADDRESS]", first.Name())
	}
	change := u.needs(routes)
	if change.RedirectTo == nil && change.Limits == nil {
		return
	}
	if len(routes) == 1 && p.config.Amend(first.Line(), change) {
		return
	}
	for _, to := range change.RedirectTo {
		p.note("The route %s needs: redirect_to: [%q]", first.Name(), to)
	}
	for _, limit := range change.Limits {
		p.note("The route %s needs: limits: {%s: %s}", first.Name(), limit.Key, limit.Value)
	}
}

// needs returns the redirects and limits that the routes lack.
func (u *usage) needs(taken []*rules.Route) draft.Route {
	var route draft.Route
	for _, to := range u.redirects {
		if _, err := (draft.Route{Host: to}).Policy(); err == nil {
			route.RedirectTo = append(route.RedirectTo, to)
		}
	}
	u.raise(&route, taken)
	return route
}

func (p *proposal) addRoutes() {
	targets := slices.DeleteFunc(slices.SortedFunc(maps.Keys(p.log.hosts), compareTargets), p.setAside)
	byPreset := map[string][]rules.Target{}
	for _, target := range targets {
		name, _ := rules.PresetFor(target.Authority())
		byPreset[name] = append(byPreset[name], target)
	}
	for _, name := range slices.Sorted(maps.Keys(byPreset)) {
		if name != "" && p.presetAllows(name, byPreset[name]) {
			p.config.Add(draft.Route{Preset: name})
			continue
		}
		for _, target := range byPreset[name] {
			p.addRoute(target, name)
		}
	}
	if len(targets) > 0 && p.config.Has("sandboxes") {
		p.note("A sandbox that lists its routes needs the new names there too. One that lists none can use them all.")
	}
}

func compareTargets(a, b rules.Target) int {
	return cmp.Or(cmp.Compare(a.String(), b.String()), cmp.Compare(a.Authority(), b.Authority()))
}

// setAside reports whether a target gets no route, and notes why.
func (p *proposal) setAside(target rules.Target) bool {
	u, host := p.log.hosts[target], target.Authority()
	methods := strings.Join(u.methods, ", ")
	switch {
	case target.Port == 0:
		if !p.routed(target.Host.String()) {
			p.note("The sandbox's DNS refused %s. To allow it, add: - host: %[1]q", target.Host)
		}
	case !target.TLS:
		p.note("Plain HTTP was refused. To allow it, add: plain_http: [%q] and the route {host: %[1]q, methods: [%s]}", target, methods)
	case u.refusals.restricted && p.routed(host):
		p.note("The methods or paths of the routes to %s refused a call. They are left as they are.", host)
	case p.routed(host):
		p.note("%s has a route already. If it is still refused, look at the sandbox's routes.", host)
	case u.refusals.forbiddenAddress:
		p.note("%s has an address that no route can open.", host)
	case u.methods == nil:
		p.note("%s was refused with no method that a route could list.", host)
	default:
		return false
	}
	return true
}

func (p *proposal) addRoute(target rules.Target, preset string) {
	u, host := p.log.hosts[target], target.Authority()
	alone, err := draft.Route{Host: host}.Policy()
	if err != nil {
		p.note("%s cannot have a route.", host)
		return
	}
	route := u.needs(alone.Routes())
	route.Host, route.Methods = host, u.methods
	if preset != "" {
		route.Comments = append(route.Comments, fmt.Sprintf("The preset %s covers this host, but may not allow these calls: see \"postern presets %[1]s\".", preset))
	}
	if u.refusals.private {
		route.Comments = append(route.Comments, "This host has a private address. To allow it, add: addresses: [ADDRESS]")
	}
	p.config.Add(route)
}
