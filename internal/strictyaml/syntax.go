package strictyaml

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"
)

// parse returns the file's one document.
func parse(data []byte) (*yaml.Node, error) {
	var root *yaml.Node
	for stream := yaml.NewDecoder(bytes.NewReader(data)); ; {
		var doc yaml.Node
		err := stream.Decode(&doc)
		switch {
		case errors.Is(err, io.EOF) && root == nil:
			return nil, errors.New("the file is empty")
		case errors.Is(err, io.EOF):
			return root, nil
		case err != nil:
			return nil, explain(err, data)
		case doc.Content[0].Tag == "!!null":
		case root != nil:
			return nil, Line(doc.Line).Errorf(`a second document starts here: remove the "---"`)
		default:
			root = doc.Content[0]
		}
	}
}

// slips are the usual causes of a syntax error, which the parser reports in its own terms and often on another line.
var slips = []struct {
	pattern *regexp.Regexp
	advice  string
}{
	{regexp.MustCompile("(?m)^```"), "remove the Markdown fence"},
	{regexp.MustCompile(`(?m)^ *\t[ \t]*[^\s#]`), "indent with spaces, not tabs"},
	{regexp.MustCompile(`(?m)^[^#\n]*\x{a0}`), "replace the no-break space with a plain one"},
	{regexp.MustCompile(`(?m)^[^#\n]*[:\[,-] *\*[.*,\]\s]`), "put a value that starts with * in quotes"},
	{regexp.MustCompile(`(?m)^[^#\n"']*[\[{][^\n"']*(\$\{|/\{)`), "inside [ ] or { }, put a value that holds braces in quotes"},
	{regexp.MustCompile(`(?m)^[^#\n"']*[:\[,-] +\[[0-9a-fA-F:]+\]:`), "put a bracketed IPv6 address in quotes"},
}

func explain(err error, data []byte) error {
	message := strings.TrimPrefix(err.Error(), "yaml: ")
	for _, slip := range slips {
		if at := slip.pattern.FindIndex(data); at != nil {
			line := Line(bytes.Count(data[:at[0]], []byte("\n")) + 1)
			text, _, _ := bytes.Cut(data[at[0]:], []byte("\n"))
			return line.Errorf("%.80q: %s (not valid YAML: %s)", bytes.TrimRight(text, "\r"), slip.advice, message)
		}
	}
	return fmt.Errorf("not valid YAML: %s", message)
}
