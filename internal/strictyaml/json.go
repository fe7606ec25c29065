package strictyaml

import (
	"encoding/json"

	"go.yaml.in/yaml/v3"
)

// JSON takes a whole YAML value of any shape, such as a JSON Schema.
type JSON []byte

func (j *JSON) decode(n *yaml.Node, f field) error {
	var value any
	err := n.Decode(&value)
	if err == nil {
		*j, err = json.Marshal(value)
	}
	if err != nil {
		return Line(n.Line).Errorf("%s cannot be read as JSON: %w", f.key, err)
	}
	return nil
}
