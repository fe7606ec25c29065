package toolgate

import (
	"errors"
	"maps"
	"net/http"
	"strings"

	"github.com/postern-proxy/postern/internal/approval"
	"github.com/postern-proxy/postern/internal/mcp"
	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/rules"
)

// state is what a write's state_from shows of its target. It is zero for a tool that has none.
type state struct {
	digest  approval.Digest
	preview approval.Preview
}

// readState calls the read tool that shows what a will change, under every check of a client's own read.
func (x *exchange) readState(a action) (state, error) {
	source := a.tool.Rule.StateFrom
	if source.Tool == "" {
		return state{}, nil
	}
	read := action{tool: x.catalogue.Tool(source.Tool)}
	if read.tool == nil || read.tool.Class != rules.Read {
		return state{}, errStateSource("is not a pinned and allowed read")
	}
	var rest mcp.Object
	read.arguments, rest = splitArguments(a, read.tool.Definition.Object("inputSchema").Object("properties"))
	if err := read.tool.Check(read.arguments); err != nil {
		return state{}, errStateSource("does not take what this call would give it: " + refusalIn(err).What)
	}
	if err := x.checkPin(read.tool); err != nil {
		return state{}, err
	}
	defer x.link.room.Release()
	result, err := x.askTool(read)
	if err != nil {
		return state{}, err
	}
	return state{
		digest:  approval.DigestOf(mcp.Append(nil, result)),
		preview: approval.Preview{Before: new(stateText(read.tool.Name, result)), Proposed: proposed(a, rest)},
	}, nil
}

func errStateSource(fault string) error {
	return &refusal.Error{
		Code: refusal.ToolNotAllowed, Key: "routes[].mcp.overrides", Cause: "state_from cannot be used",
		What: "this call did not run: the tool that its state_from names " + fault,
	}
}

// askTool returns the part of a read's answer that tells of the target. An error, as for a missing file, does too.
func (x *exchange) askTool(read action) (mcp.Object, error) {
	ctx, cancel := x.timed(read.tool.Limits.Timeout)
	defer cancel()
	params := mcp.Object{"name": read.tool.Name, "arguments": map[string]any(read.arguments)}
	answer, err := x.link.askWith(ctx, methodCall, params, read.tool.Definition.Object("inputSchema"), read.tool.Limits)
	if rejected, ok := errors.AsType[*rejection](err); ok && rejected.status == http.StatusOK {
		return mcp.Object{"isError": true, "error": pick(rejected.detail, "code", "message")}, nil
	}
	if answer.result.Text("resultType") == inputRequired {
		return nil, errStateSource("asks for input")
	}
	return pick(answer.result, "content", "structuredContent", "isError"), blame(ctx, err)
}

// splitArguments parts a write's arguments into those of its read tool, which declares properties, and the rest.
func splitArguments(a action, properties mcp.Object) (read, rest mcp.Object) {
	read, rest = mcp.Object{}, maps.Clone(a.arguments)
	source := a.tool.Rule.StateFrom
	take := func(as, name string) {
		if value, given := a.arguments[name]; given {
			read[as] = value
			delete(rest, name)
		}
	}
	for as, name := range source.Arguments {
		take(as, name)
	}
	if len(source.Arguments) == 0 {
		for name := range properties {
			take(name, name)
		}
	}
	return read, rest
}

// proposed returns the new content: the argument that the config names, or else the only string among the rest.
func proposed(a action, rest mcp.Object) (content *string) {
	if name := a.tool.Rule.StateFrom.Proposed; name != "" {
		rest = pick(a.arguments, name)
	}
	for _, value := range rest {
		if text, ok := value.(string); ok {
			if content != nil {
				return nil
			}
			content = &text
		}
	}
	return content
}

// stateText is a result's text, or its JSON if it holds anything else.
func stateText(tool string, result mcp.Object) string {
	blocks, _ := result["content"].([]any)
	var texts []string
	for _, item := range blocks {
		block, _ := item.(map[string]any)
		if text, ok := block["text"].(string); ok {
			texts = append(texts, text)
		}
	}
	text := strings.Join(texts, "\n")
	if len(texts) == 0 || len(texts) < len(blocks) {
		text = string(mcp.Append(nil, result))
	}
	if result["isError"] == true {
		return "(" + tool + " answered with an error: " + text + ")\n"
	}
	return text
}
