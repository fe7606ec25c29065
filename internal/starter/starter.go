// Package starter makes the config that `postern init` writes.
package starter

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"

	"github.com/postern-proxy/postern/internal/draft"
	"github.com/postern-proxy/postern/rules"
)

const skeleton = `# Postern refuses every call that no route allows.
# "postern check" validates this file, and "postern doctor" tests it.
#
# To send a key that the agent never sees, give its route one of:
#   credential: {file: /run/secrets/example}
#   credential: {vault: {path: secret/agents/example, field: key}}
routes: []
`

// tools are the programs that suggest each preset.
var tools = map[string][]string{
	"anthropic": {"claude"}, "apt": {"apt-get"}, "cargo": {"cargo"}, "docker": {"docker", "podman"},
	"gemini": {"gemini"}, "github": {"gh", "git"}, "go": {"go"}, "huggingface": {"hf", "huggingface-cli"},
	"npm": {"npm"}, "openai": {"codex"}, "pypi": {"pip", "pip3", "uv"},
}

// FlagError is a mistake in a value of --preset or --allow.
type FlagError struct{ error }

// Starter is a new config.
type Starter struct {
	Text   string
	Routes []string // what it opens, in words
	Notes  []string // what was left out, and why
}

type builder struct {
	Starter
	config *draft.Config
}

// New makes a config with the presets, each NAME or NAME=HOST, and the hosts.
// Given neither, it proposes the presets of the tools on PATH.
func New(ctx context.Context, presets, hosts []string) (Starter, error) {
	config, err := draft.Open([]byte(skeleton), "")
	if err != nil {
		return Starter{}, err
	}
	b := &builder{config: config}
	if len(presets)+len(hosts) == 0 {
		b.propose(ctx)
	}
	for _, value := range presets {
		if err := b.addPresetFlag(ctx, value); err != nil {
			return Starter{}, err
		}
	}
	for _, host := range hosts {
		if err := b.addHost(host); err != nil {
			return Starter{}, FlagError{fmt.Errorf("--allow %q: %w", host, err)}
		}
	}
	b.Text, err = config.Text(b.Notes)
	return b.Starter, err
}

func (b *builder) addHost(value string) error {
	host, plain, err := rules.FlagHost(strings.TrimSpace(value))
	if err != nil {
		return err
	}
	return b.add(draft.Route{Host: host}, plain)
}

func (b *builder) propose(ctx context.Context) {
	installed := func(tool string) bool { _, err := exec.LookPath(tool); return err == nil }
	for _, preset := range rules.Presets() {
		if !slices.ContainsFunc(tools[preset.Name], installed) {
			continue
		}
		if err := b.addPreset(ctx, preset); err != nil {
			b.Notes = append(b.Notes, err.Error())
		}
	}
}

func (b *builder) addPresetFlag(ctx context.Context, value string) error {
	name, host, hasHost := strings.Cut(strings.TrimSpace(value), "=")
	presets := rules.Presets()
	i := slices.IndexFunc(presets, func(p rules.Preset) bool { return strings.EqualFold(p.Name, name) })
	switch {
	case i < 0:
		return FlagError{fmt.Errorf("--preset: there is no preset %q; `postern presets` lists them", name)}
	case !hasHost:
		return b.addPreset(ctx, presets[i])
	}
	if err := b.addMirror(presets[i], withScheme(host)); err != nil {
		return FlagError{fmt.Errorf("--preset %s: %w", name, err)}
	}
	return nil
}

func (b *builder) addPreset(ctx context.Context, preset rules.Preset) error {
	find := mirrorFinders[preset.Name]
	if find == nil {
		return b.add(draft.Route{Preset: preset.Name, Comments: []string{preset.About}}, false)
	}
	urls, err := find(ctx)
	found := false
	for _, url := range urls {
		if err := b.addMirror(preset, url); err != nil {
			b.Notes = appendNew(b.Notes, fmt.Sprintf("left out one of %s's sources: %v", preset.Name, err))
		} else {
			found = true
		}
	}
	switch {
	case !found:
		err = cmp.Or(err, errors.New("its settings name none that Postern can reach"))
		return fmt.Errorf("found no host for %s (%w): name one with --preset %[1]s=HOST", preset.Name, err)
	case err != nil:
		b.Notes = append(b.Notes, fmt.Sprintf("a host for %s is missing (%v): add a route for it", preset.Name, err))
	}
	return nil
}

func (b *builder) addMirror(preset rules.Preset, url string) error {
	target, ok := mirrorTarget(url)
	if !ok {
		return errors.New("it is not a host or an HTTP(S) URL")
	}
	route := draft.Route{Preset: preset.Name, Host: target.Authority(), Comments: []string{preset.About}}
	if !target.TLS {
		route.Host = target.String()
	}
	return b.add(route, !target.TLS)
}

func (b *builder) add(route draft.Route, plain bool) error {
	if _, err := route.Policy(); err != nil {
		return err
	}
	if plain {
		b.config.AllowPlainHTTP(route.Host)
	}
	if label := strings.TrimSpace(route.Preset + " " + route.Host); !slices.Contains(b.Routes, label) {
		b.Routes = append(b.Routes, label)
		b.config.Add(route)
	}
	return nil
}

func appendNew(list []string, value string) []string {
	if slices.Contains(list, value) {
		return list
	}
	return append(list, value)
}
