package rules

import (
	"cmp"
	"embed"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/postern-proxy/postern/internal/strictyaml"
)

//go:embed presets/*.yaml
var presetFiles embed.FS

// preset is a service's routes in the config's own format. A credential in it
// gives the shape alone, and a route with `access: write` is closed until the config asks for that.
type preset struct {
	About      string `yaml:"about"`
	KeyFromEnv bool   `yaml:"key_from_env"` // see Job.Getenv
	NeedsUser  bool   `yaml:"needs_user"`   // its credential needs basic_user
	Routes     []struct {
		routeConfig
		Read bool `yaml:"read"` // a POST here changes nothing
	} `yaml:"routes"`
}

var presets = sync.OnceValue(func() map[string]*preset {
	all := map[string]*preset{}
	entries, _ := presetFiles.ReadDir("presets")
	for _, entry := range entries {
		data, _ := presetFiles.ReadFile("presets/" + entry.Name())
		p := new(preset)
		if _, err := strictyaml.Decode(data, "", p); err != nil {
			panic(entry.Name() + ": " + err.Error())
		}
		all[strings.TrimSuffix(entry.Name(), ".yaml")] = p
	}
	return all
})

// presetName is the name of a preset that exists.
type presetName string

func (n *presetName) UnmarshalText(text []byte) error {
	*n = presetName(strings.ToLower(string(text)))
	if presets()[string(*n)] == nil {
		return errors.New("no such preset; " + strictyaml.Suggest(string(*n), slices.Sorted(maps.Keys(presets()))))
	}
	return nil
}

type access string

const accessWrite access = "write"

func (a *access) UnmarshalText(text []byte) error { return oneOf(a, text, "read", accessWrite) }

// repository is owner/name, either of which may hold a *.
type repository string

const repoPlaceholder = "{repo}"

var repositoryForm = regexp.MustCompile(`^[\w.*-]+/[\w.*-]+$`)

func (r *repository) UnmarshalText(text []byte) error {
	*r = repository(strings.TrimSuffix(string(text), ".git"))
	if !repositoryForm.MatchString(string(*r)) || strings.Contains(string(*r), "**") || hasDotSegment("/"+string(*r)) {
		return errors.New("expected owner/name or owner/*")
	}
	return nil
}

func (p *preset) needsHost() bool { return !p.Routes[0].Host.host.IsValid() }

func (p *preset) takesRepos() bool {
	return len(p.Routes[0].Paths) > 0 && strings.Contains(p.Routes[0].Paths[0].text, repoPlaceholder)
}

func (c routeConfig) checkAgainst(p *preset) error {
	switch {
	case p.needsHost() && !c.Host.host.IsValid():
		return c.Errorf("the %s preset has no host of its own: give yours with host:, or let `postern init` fill it in", c.Preset)
	case c.Repos != nil && !p.takesRepos():
		return c.Errorf("the %s preset does not take repos", c.Preset)
	case p.NeedsUser && c.Credential != nil && c.Credential.BasicUser == "":
		return c.Errorf("the %s preset's credential needs basic_user", c.Preset)
	}
	return nil
}

// expandPreset returns the preset's routes with the entry's own settings laid over each.
func (c routeConfig) expandPreset() ([]*Route, error) {
	p := presets()[string(c.Preset)]
	if err := c.checkAgainst(p); err != nil {
		return nil, err
	}
	var routes []*Route
	for _, part := range p.Routes {
		if part.Access == accessWrite && c.Access != accessWrite {
			continue
		}
		merged := c
		merged.Name = cmp.Or(c.Name, label(c.Preset))
		merged.Host = cmp.Or(c.Host, part.Host)
		merged.Credential = c.Credential.shapedLike(part.Credential)
		merged.WriteCredential = c.WriteCredential.shapedLike(cmp.Or(merged.Credential, part.Credential))
		merged.Limits = c.Limits.over(part.Limits)
		merged.RedirectTo = slices.Concat(c.RedirectTo, part.RedirectTo)
		route, err := merged.compile()
		if err != nil {
			return nil, err
		}
		route.filters = append(route.filters, filter{part.Methods, forRepos(part.Paths, c.Repos)})
		route.postsRead, route.writes, route.readOnly = part.Read, part.Access == accessWrite, c.Access != accessWrite
		routes = append(routes, route)
	}
	return routes, nil
}

func forRepos(paths []pathPattern, repos []repository) []pathPattern {
	if paths == nil {
		return nil
	}
	narrowed := repos != nil
	if !narrowed {
		repos = []repository{"*/*"}
	}
	expanded := []pathPattern{}
	for _, path := range paths {
		if strings.Contains(path.text, repoPlaceholder) {
			for _, repo := range repos {
				expanded = append(expanded, newPathPattern(strings.Replace(path.text, repoPlaceholder, string(repo), 1)))
			}
		} else if !narrowed {
			expanded = append(expanded, path)
		}
	}
	return expanded
}

// Preset describes a built-in preset.
type Preset struct {
	Name      string       `json:"name"`
	About     string       `json:"about"`
	Hosts     []string     `json:"hosts"`
	NeedsHost bool         `json:"needs_host"`
	Routes    []PresetPart `json:"routes"`
}

// PresetPart is one thing that a preset opens.
type PresetPart struct {
	Host       string   `json:"host,omitempty"`
	Methods    []string `json:"methods"`
	Paths      []string `json:"paths,omitempty"`
	NeedsWrite bool     `json:"needs_write"`
	// KeyHeader carries the credential. It is empty where none is sent.
	KeyHeader  string   `json:"key_header,omitempty"`
	SandboxEnv []string `json:"sandbox_env,omitempty"`
	RedirectTo []string `json:"redirect_to,omitempty"`
	Limits     string   `json:"limits"`
}

// Presets describes them all, by name.
func Presets() []Preset {
	var described []Preset
	for _, name := range slices.Sorted(maps.Keys(presets())) {
		p := presets()[name]
		d := Preset{Name: name, About: p.About, Hosts: []string{}, NeedsHost: p.needsHost()}
		for _, r := range p.Routes {
			part := PresetPart{
				Methods: texts(r.Methods), Paths: texts(r.Paths), NeedsWrite: r.Access == accessWrite,
				RedirectTo: texts(r.RedirectTo), Limits: r.Limits.compile().String(),
			}
			if !d.NeedsHost {
				if part.Host = r.Host.String(); !slices.Contains(d.Hosts, part.Host) {
					d.Hosts = append(d.Hosts, part.Host)
				}
			}
			if r.Credential != nil {
				part.KeyHeader, part.SandboxEnv = r.Credential.header(), texts(r.Credential.SandboxEnv)
			}
			d.Routes = append(d.Routes, part)
		}
		described = append(described, d)
	}
	return described
}

func texts[T any](values []T) []string {
	var all []string
	for _, v := range values {
		all = append(all, fmt.Sprint(v))
	}
	return all
}

// PresetFor names the preset that has a route to host, given with or without its port.
func PresetFor(host string) (name string, ok bool) {
	target, err := ParseTarget(host, true)
	if err != nil {
		return "", false
	}
	for pattern := range patternsFor(target.Host, target.Port) {
		for name, p := range presets() {
			for _, r := range p.Routes {
				if r.Host == pattern {
					return name, true
				}
			}
		}
	}
	return "", false
}
