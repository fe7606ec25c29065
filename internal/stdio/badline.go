package stdio

import (
	"bytes"
	"encoding/json"
	"regexp"

	"github.com/postern-proxy/postern/internal/mcp"
	"github.com/postern-proxy/postern/internal/refusal"
)

// JSON-RPC's codes.
const (
	invalidRequest json.Number = "-32600"
	internalError  json.Number = "-32603"
)

func errorAnswer(id any, refused *refusal.Error) *mcp.Message {
	code, text := internalError, refused.Error()
	if refused.Code == refusal.RequestMalformed || refused.Code == refusal.RequestTooLarge {
		code = invalidRequest
	}
	if refused.Key != "" {
		text += "; see the config key " + refused.Key
	}
	return &mcp.Message{ID: id, Error: mcp.Object{"code": code, "message": text}}
}

// The TypeScript SDK writes the id last.
var lastID = regexp.MustCompile(`[,{]\s*"id"\s*:\s*(-?\d+|"[^"\\]*")\s*}\s*$`)

// salvageID finds the id of a request that was refused unparsed, so that its
// client does not wait for ever. It is only ever used to address an error.
func salvageID(line inputLine) any {
	var id []byte
	if match := lastID.FindSubmatch(line.tail); match != nil {
		id = match[1]
	}
	fields := json.NewDecoder(bytes.NewReader(line.text))
	if open, _ := fields.Token(); open != json.Delim('{') {
		return nil
	}
	for fields.More() {
		key, err := fields.Token()
		if key == "result" || key == "error" {
			return nil // an answer, whose id is the server's
		}
		var value json.RawMessage
		if err != nil || fields.Decode(&value) != nil {
			break
		}
		if key == "id" {
			id = value
		}
	}
	value, _ := mcp.ParseValue(id)
	return scalar(value)
}
