package draft

import (
	"slices"

	"go.yaml.in/yaml/v3"
)

func text(value string) *yaml.Node {
	return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: value}
}

// entry returns a mapping's key and value, or nil twice.
func entry(mapping *yaml.Node, name string) (key, value *yaml.Node) {
	for pair := range slices.Chunk(mapping.Content, 2) {
		if pair[0].Value == name {
			return pair[0], pair[1]
		}
	}
	return nil, nil
}

// set adds or replaces a value, and keeps the comment on its line.
func set(mapping *yaml.Node, name string, value *yaml.Node) {
	if _, old := entry(mapping, name); old != nil {
		value.LineComment = old.LineComment
		*old = *value
		return
	}
	mapping.Content = append(mapping.Content, text(name), value)
}

// child returns the list or mapping under a key, which it makes if need be. A single value becomes a list of one.
func child(mapping *yaml.Node, name string, kind yaml.Kind) *yaml.Node {
	_, old := entry(mapping, name)
	if old != nil && old.Kind == kind {
		return old
	}
	made := &yaml.Node{Kind: kind, Style: yaml.FlowStyle}
	if old != nil && old.Tag != "!!null" {
		only := *old
		only.LineComment = ""
		made.Content = []*yaml.Node{&only}
	}
	set(mapping, name, made)
	_, value := entry(mapping, name)
	return value
}

// extend adds the values that a list lacks.
func extend(mapping *yaml.Node, name string, values []string) {
	for _, value := range values {
		list := child(mapping, name, yaml.SequenceNode)
		if !slices.ContainsFunc(list.Content, func(n *yaml.Node) bool { return n.Value == value }) {
			list.Content = append(list.Content, text(value))
		}
	}
}

// isShared reports whether a change to n could reach another part of the file, or hide what it takes from one.
func isShared(n *yaml.Node) bool {
	return n.Anchor != "" || n.Kind == yaml.AliasNode || n.Tag == "!!merge" || slices.ContainsFunc(n.Content, isShared)
}
