package toolgate

import (
	_ "embed"
	"slices"
	"strings"

	"github.com/postern-proxy/postern/internal/mcp"
	"github.com/postern-proxy/postern/internal/tools"
)

// The tools that a route with handles shows.
const (
	findActions = "find_actions"
	readAction  = "read_action"
	runAction   = "run_action"
)

const (
	maxQueryWords  = 32
	maxDescription = 300 // characters on a card
)

//go:embed fixed.json
var fixedJSON []byte

var fixedTools = func() any {
	definitions, err := mcp.ParseValue(fixedJSON)
	if err != nil {
		panic(err)
	}
	return definitions
}()

func (x *exchange) findActions() error {
	arguments, err := innerArguments(x.message.Params["arguments"])
	if err != nil {
		return err
	}
	for name, value := range arguments {
		if _, isText := value.(string); name != "query" || !isText && value != nil {
			return errArguments(findActions + " takes only query, a string")
		}
	}
	offered, _, err := x.offered()
	if err != nil {
		return err
	}
	found := search(offered, arguments.Text("query"))
	if err := x.makeRoomFor(found, 2); err != nil { // as text and as structured content
		return err
	}
	handles, err := x.issueHandles(found)
	if err != nil {
		return err
	}
	cards := make([]any, len(found))
	for i, tool := range found {
		cards[i] = card(tool, handles[i])
	}
	actions := mcp.Object{"actions": cards}
	result := textResult(string(mcp.Append(nil, actions)))
	result["structuredContent"] = actions
	return x.answer(result)
}

func card(tool *tools.Tool, handle string) mcp.Object {
	description := strings.Join(strings.Fields(tool.Definition.Text("description")), " ")
	if characters := []rune(description); len(characters) > maxDescription {
		description = string(characters[:maxDescription]) + "…"
	}
	return mcp.Object{"name": tool.Name, "handle": handle, "risk": string(tool.Class), "description": description, "parameters": tool.Parameters()}
}

// search returns the tools that mention any word of the query, best first. A word counts most in a name.
func search(offered []*tools.Tool, query string) []*tools.Tool {
	const inName = 3
	scores, words := map[*tools.Tool]int{}, 0
	for word := range strings.FieldsSeq(strings.ToLower(query)) {
		if words++; words > maxQueryWords {
			break
		}
		for _, tool := range offered {
			if strings.Contains(strings.ToLower(tool.Name), word) {
				scores[tool] += inName
			} else if strings.Contains(strings.ToLower(tool.Definition.Text("title")+" "+tool.Definition.Text("description")), word) {
				scores[tool]++
			}
		}
	}
	if words == 0 {
		return offered
	}
	offered = slices.DeleteFunc(offered, func(tool *tools.Tool) bool { return scores[tool] == 0 })
	slices.SortStableFunc(offered, func(a, b *tools.Tool) int { return scores[b] - scores[a] })
	return offered
}
