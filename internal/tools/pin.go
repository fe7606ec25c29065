// Package tools knows a gated server's tools: which were reviewed, what each
// may change, and which arguments it takes. It talks to no server.
package tools

import (
	"crypto/sha256"
	"encoding/hex"

	"github.com/postern-proxy/postern/internal/mcp"
)

// Pin is the SHA-256 of a tool's pinned fields, as canonical JSON.
type Pin [sha256.Size]byte

func (p Pin) String() string { return hex.EncodeToString(p[:]) }

// PinOf digests a definition as a server lists it.
func PinOf(definition mcp.Object) Pin {
	return sha256.Sum256(mcp.Append(make([]byte, 0, 1024), Pinned(definition)))
}

// Pinned returns the fields of a definition that are reviewed. An agent sees no others.
func Pinned(definition mcp.Object) mcp.Object {
	pinned := mcp.Object{}
	for _, field := range [...]string{"name", "title", "description", "inputSchema", "outputSchema", "annotations"} {
		if value := definition[field]; value != nil {
			pinned[field] = value
		}
	}
	return pinned
}
