package toolgate

import (
	"bytes"
	"crypto/sha256"

	"github.com/postern-proxy/postern/internal/mcp"
	"github.com/postern-proxy/postern/internal/tools"
)

// answerDigest stands for every byte of an answer but its id.
type answerDigest [2][sha256.Size]byte

// comparedList is the outcome for a list that came in one page.
type comparedList struct {
	digest    answerDigest
	unchanged map[*tools.Tool]bool
}

// listReader reads one listing. The server is always asked, but bytes that were compared with the pins before are not parsed again.
type listReader struct {
	earlier  *comparedList
	repeated bool
	streamed bool
	pages    int
	digest   *answerDigest // of the only page
}

func (r *listReader) parse(data []byte, id string, afresh func([]byte) (*mcp.Message, error)) (*mcp.Message, error) {
	var digest *answerDigest
	if r.pages == 0 {
		digest = digestAround(data, id)
	}
	if digest != nil && r.earlier != nil && *digest == r.earlier.digest {
		r.repeated = true
		return &mcp.Message{ID: id, Result: mcp.Object{"tools": []any{}}}, nil
	}
	m, err := afresh(data)
	if err == nil && answers(m, id) {
		r.pages++
		r.digest = digest
	}
	return m, err
}

// digestAround returns nil unless id comes before or after every inner object, and so cannot be part of a tool.
func digestAround(data []byte, id string) *answerDigest {
	before, after, found := bytes.Cut(data, []byte(`"`+id+`"`))
	if !found || bytes.Count(before, []byte("{")) != 1 && bytes.Count(after, []byte("}")) != 1 {
		return nil
	}
	return &answerDigest{sha256.Sum256(before), sha256.Sum256(after)}
}
