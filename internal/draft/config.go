package draft

import (
	"bytes"
	"errors"
	"fmt"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/postern-proxy/postern/rules"
)

// Config is a config file being added to. It keeps the file's comments, but not its spacing.
type Config struct {
	dir                    string
	document, root, routes *yaml.Node
	byLine                 map[int][]*yaml.Node // the routes that it came with
}

// Open starts from a valid config whose relative paths start at dir.
func Open(data []byte, dir string) (*Config, error) {
	// The parser would read an empty line after each comment that ends in CRLF.
	stream := yaml.NewDecoder(bytes.NewReader(bytes.ReplaceAll(data, []byte("\r\n"), []byte("\n"))))
	c := &Config{dir: dir, byLine: map[int][]*yaml.Node{}}
	for c.root == nil || c.root.Kind != yaml.MappingNode {
		c.document = new(yaml.Node)
		if err := stream.Decode(c.document); err != nil {
			return nil, err
		}
		c.root = c.document.Content[0]
	}
	if merge, _ := entry(c.root, "<<"); merge != nil {
		return nil, errors.New(`cannot add to a config that has "<<" among its top-level keys: write those keys out`)
	}
	c.routes = child(c.root, "routes", yaml.SequenceNode)
	for _, route := range c.routes.Content {
		c.byLine[route.Line] = append(c.byLine[route.Line], route)
	}
	return c, nil
}

// Add appends a route.
func (c *Config) Add(r Route) {
	if c.routes.LineComment != "" { // a block list has no line of its own to hold it
		key, _ := entry(c.root, "routes")
		key.LineComment, c.routes.LineComment = c.routes.LineComment, ""
	}
	if c.root.LineComment != "" { // nor has a block mapping
		c.root.HeadComment, c.root.LineComment = strings.TrimSpace(c.root.HeadComment+"\n"+c.root.LineComment), ""
	}
	c.root.Style, c.routes.Style = 0, 0
	c.routes.Content = append(c.routes.Content, r.node())
}

// Amend adds r's lists, limits and comments to the route that starts on a line.
// It reports false, and changes nothing, where that could change another route too.
func (c *Config) Amend(line int, r Route) bool {
	found := c.byLine[line]
	if len(found) != 1 || isShared(found[0]) {
		return false
	}
	r.addTo(found[0])
	return true
}

// AllowPlainHTTP lists a host:port under plain_http.
func (c *Config) AllowPlainHTTP(target string) { extend(c.root, "plain_http", []string{target}) }

// StopObserving turns `observe` off, if it is there.
func (c *Config) StopObserving() {
	if _, value := entry(c.root, "observe"); value != nil {
		set(c.root, "observe", &yaml.Node{Kind: yaml.ScalarNode, Value: "false", Anchor: value.Anchor})
	}
}

// Has reports whether the config has a top-level key.
func (c *Config) Has(name string) bool {
	key, _ := entry(c.root, name)
	return key != nil
}

// Text returns the file, with notes as comments at its end.
func (c *Config) Text(notes []string) (string, error) {
	var out bytes.Buffer
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	if err := errors.Join(encoder.Encode(c.document), encoder.Close()); err != nil {
		return "", err
	}
	if len(notes) > 0 {
		out.WriteString("\n" + withComments("", notes) + "\n")
	}
	if _, err := rules.Parse(out.Bytes(), c.dir); err != nil {
		return "", fmt.Errorf("the proposed config would not be valid: %w", err)
	}
	return out.String(), nil
}
