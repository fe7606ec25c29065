package toolgate

import (
	"maps"
	"strings"

	"github.com/postern-proxy/postern/internal/mcp"
	"github.com/postern-proxy/postern/rules"
)

// What a server may send. Anything that is not named here is dropped.

const toolsChanged = "notifications/tools/list_changed"

// The gate's marks in a result's _meta. No key with their prefix passes from a server.
const (
	markPrefix    = "postern/"
	markUntrusted = markPrefix + "untrusted"
	markRefusal   = markPrefix + "refusal"
)

func serverMayAsk(policy *rules.MCP, method string) bool {
	switch method {
	case "ping", "elicitation/create":
		return true
	case "sampling/createMessage":
		return policy.Sampling
	case "roots/list":
		return policy.Roots
	}
	return false
}

func serverMayNotify(policy *rules.MCP, method string) bool {
	switch method {
	case toolsChanged, "notifications/progress", "notifications/message", methodCancel,
		"notifications/elicitation/complete", "notifications/subscriptions/acknowledged":
		return true
	case "notifications/resources/list_changed", "notifications/resources/updated":
		return policy.Resources
	case "notifications/prompts/list_changed":
		return policy.Prompts
	}
	return false
}

// filterResult changes the result of a method into what the client may see, or refuses it.
func (x *exchange) filterResult(method string, result mcp.Object) error {
	if result == nil {
		return nil
	}
	dropVariants(result, "tools", "instructions", "capabilities", "inputRequests", "content", "cacheScope")
	dropMarks(result)
	delete(result, "tools")
	if _, cached := result["cacheScope"]; cached {
		result["cacheScope"] = "private" // what one caller may see is not for another
	}
	if method == methodInitialize || method == methodDiscover {
		x.filterHello(result)
	} else {
		delete(result, "instructions")
		delete(result, "capabilities")
	}
	if method == methodCall {
		markResult(result)
	}
	return checkInputRequests(x.route.MCP(), result)
}

func (x *exchange) filterHello(result mcp.Object) {
	if result["instructions"] = x.catalogue.Instructions(result.Text("instructions")); result["instructions"] == "" {
		delete(result, "instructions")
	}
	policy := x.route.MCP()
	keep(result.Object("capabilities"), map[string]bool{
		"tools": true, "logging": true, "resources": policy.Resources, "prompts": policy.Prompts, "completions": policy.Resources || policy.Prompts,
	})
}

func checkInputRequests(policy *rules.MCP, result mcp.Object) error {
	requests := result.Object("inputRequests")
	if requests == nil {
		delete(result, "inputRequests")
	}
	for name := range requests {
		request := requests.Object(name)
		if dropVariants(request, "method"); !serverMayAsk(policy, request.Text("method")) {
			return errNotAllowed("the server asked the client for input of a kind that the route has not opened", "routes[].mcp")
		}
	}
	return nil
}

func markResult(result mcp.Object) {
	blocks, _ := result["content"].([]any)
	for _, block := range blocks {
		if block, ok := block.(map[string]any); ok {
			dropMarks(block)
		}
	}
	if meta := result.Object("_meta"); meta != nil {
		meta[markUntrusted] = true
	} else {
		result["_meta"] = map[string]any{markUntrusted: true}
	}
}

func dropMarks(holder mcp.Object) {
	dropVariants(holder, "_meta")
	maps.DeleteFunc(holder.Object("_meta"), func(key string, _ any) bool {
		return strings.HasPrefix(strings.ToUpper(key), strings.ToUpper(markPrefix)) // upper case also folds the long s
	})
}

// textResult is a tool result of the gate's own. It too is untrusted: it may quote a server's descriptions.
func textResult(text string) mcp.Object {
	result := mcp.Object{"content": []any{map[string]any{"type": "text", "text": text}}}
	markResult(result)
	return result
}
