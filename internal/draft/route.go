// Package draft writes configs for `init` and `learn`. Values go in as YAML
// nodes and never as text, so none can add a key, and what comes out has passed rules.Parse.
package draft

import (
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/postern-proxy/postern/rules"
)

// Route is a proposed entry of a config's routes. Empty fields are left out.
type Route struct {
	Comments            []string
	Preset, Host        string
	Methods, RedirectTo []string
	Limits              []Limit
}

// Limit is one key under a route's limits, with its value as a config spells it.
type Limit struct{ Key, Value string }

// Policy returns the policy that has this route alone, or why there is none.
func (r Route) Policy() (*rules.Policy, error) {
	data, err := yaml.Marshal(map[string][]*yaml.Node{"routes": {r.node()}})
	if err != nil {
		return nil, err
	}
	return rules.Parse(data, "")
}

func (r Route) node() *yaml.Node {
	n := &yaml.Node{Kind: yaml.MappingNode}
	if r.Preset != "" {
		set(n, "preset", text(r.Preset))
	}
	if r.Host != "" {
		set(n, "host", text(r.Host))
	}
	r.addTo(n)
	return n
}

func (r Route) addTo(n *yaml.Node) {
	n.HeadComment = withComments(n.HeadComment, r.Comments)
	extend(n, "methods", r.Methods)
	extend(n, "redirect_to", r.RedirectTo)
	for _, limit := range r.Limits {
		set(child(n, "limits", yaml.MappingNode), limit.Key, text(limit.Value))
	}
}

// withComments returns a node's comment with more lines.
func withComments(comment string, lines []string) string {
	var all strings.Builder
	all.WriteString(comment)
	for _, line := range lines {
		all.WriteString("\n# " + strings.Map(printable, line))
	}
	return strings.TrimPrefix(all.String(), "\n")
}

// printable keeps a comment on its line: YAML ends one at several characters beside the line feed.
func printable(r rune) rune {
	if r < ' ' || r > '~' {
		return '?'
	}
	return r
}
