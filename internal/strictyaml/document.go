package strictyaml

import (
	"crypto/sha256"
	"encoding/binary"
	"hash"
	"slices"

	"go.yaml.in/yaml/v3"
)

// Document is a file that was decoded.
type Document struct{ root *yaml.Node }

// DigestWithout hashes the file's content, less the given top-level keys. Comments and style do not count.
func (d Document) DigestWithout(keys ...string) []byte {
	h := sha256.New()
	for pair := range slices.Chunk(resolve(d.root).Content, 2) {
		if !slices.Contains(keys, pair[0].Value) {
			digest(h, pair[0])
			digest(h, pair[1])
		}
	}
	return h.Sum(nil)
}

// digest hashes an alias by its name and its anchor where that stands, so that nothing is expanded.
func digest(h hash.Hash, n *yaml.Node) {
	head := binary.AppendUvarint(make([]byte, 0, 64), uint64(n.Kind))
	head = append(binary.AppendUvarint(head, uint64(len(n.Anchor))), n.Anchor...)
	head = binary.AppendUvarint(binary.AppendUvarint(head, uint64(len(n.Value))), uint64(len(n.Content)))
	h.Write(append(head, n.Value...))
	for _, child := range n.Content {
		digest(h, child)
	}
}
