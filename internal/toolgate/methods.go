package toolgate

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/postern-proxy/postern/internal/mcp"
	"github.com/postern-proxy/postern/rules"
)

// What a client may send. Anything that is not named here is refused.

const (
	methodInitialize = "initialize"
	methodDiscover   = "server/discover"
	methodList       = "tools/list"
	methodCall       = "tools/call"
	methodListen     = "subscriptions/listen"
	methodCancel     = "notifications/cancelled"

	metaVersion      = "io.modelcontextprotocol/protocolVersion"
	metaClient       = "io.modelcontextprotocol/clientInfo"
	metaCapabilities = "io.modelcontextprotocol/clientCapabilities"
	metaLogLevel     = "io.modelcontextprotocol/logLevel"
)

// admit refuses a request or notification that the route has not opened, and strips closed capabilities from the rest.
func admit(policy *rules.MCP, m *mcp.Message) error {
	dropVariants(m.Params, "_meta", "capabilities", "ref", "notifications", "inputResponses")
	if m.IsNotification() && !clientMayNotify(policy, m.Method) {
		return errNotAllowed("this notification is not allowed, and a request needs an id", "routes[].mcp")
	}
	if m.IsRequest() && !clientMayAsk(policy, m) {
		return &protocolError{errNotAllowed("this MCP method is not open on the route", "routes[].mcp"), codeMethodNotFound}
	}
	meta := m.Params.Object("_meta")
	dropVariants(meta, metaVersion, metaClient, metaCapabilities)
	narrowClient(policy, meta.Object(metaCapabilities))
	narrowClient(policy, m.Params.Object("capabilities"))
	if m.Method == methodListen {
		keep(m.Params.Object("notifications"), map[string]bool{
			"toolsListChanged": true, "promptsListChanged": policy.Prompts,
			"resourcesListChanged": policy.Resources, "resourceSubscriptions": policy.Resources,
		})
	}
	responses := m.Params.Object("inputResponses")
	for name := range responses {
		if err := checkInput(policy, responses.Object(name)); err != nil {
			return err
		}
	}
	return nil
}

func clientMayAsk(policy *rules.MCP, m *mcp.Message) bool {
	switch m.Method {
	case methodInitialize, methodDiscover, methodList, methodCall, methodListen, "ping", "logging/setLevel":
		return true
	case "resources/list", "resources/templates/list", "resources/read", "resources/subscribe", "resources/unsubscribe":
		return policy.Resources
	case "prompts/list", "prompts/get":
		return policy.Prompts
	case "completion/complete":
		kind := m.Params.Object("ref").Text("type")
		return kind == "ref/prompt" && policy.Prompts || kind == "ref/resource" && policy.Resources
	}
	return false
}

func clientMayNotify(policy *rules.MCP, method string) bool {
	switch method {
	case "notifications/initialized", methodCancel, "notifications/progress":
		return true
	case "notifications/roots/list_changed":
		return policy.Roots
	}
	return false
}

func narrowClient(policy *rules.MCP, capabilities mcp.Object) {
	if len(capabilities) > 0 {
		keep(capabilities, map[string]bool{"elicitation": true, "sampling": policy.Sampling, "roots": policy.Roots})
	}
}

// checkInput refuses a client's reply that has the shape of a closed capability's, whatever it claims to answer.
func checkInput(policy *rules.MCP, result mcp.Object) error {
	for key := range result {
		if !policy.Roots && strings.EqualFold(key, "roots") {
			return errNotAllowed("the route takes no roots from a client", "routes[].mcp.roots")
		}
		if !policy.Sampling && strings.EqualFold(key, "model") {
			return errNotAllowed("the route takes no sampling from a client", "routes[].mcp.sampling")
		}
	}
	return nil
}

// identity is the part of a stateless request that says who is asking, which the gate's own requests repeat.
func identity(m *mcp.Message) mcp.Object {
	return pick(m.Params.Object("_meta"), metaVersion, metaClient, metaCapabilities)
}

// protocolMeta is the part of a request's _meta that the protocol itself defines.
func protocolMeta(m *mcp.Message) mcp.Object {
	meta := identity(m)
	for key, value := range pick(m.Params.Object("_meta"), "progressToken", metaLogLevel) {
		switch value.(type) {
		case string, json.Number:
			meta[key] = value
		}
	}
	return meta
}

// pick copies the named members that o has.
func pick(o mcp.Object, keys ...string) mcp.Object {
	picked := mcp.Object{}
	for _, key := range keys {
		if value, ok := o[key]; ok {
			picked[key] = value
		}
	}
	return picked
}

func keep(o mcp.Object, open map[string]bool) {
	maps.DeleteFunc(o, func(key string, _ any) bool { return !open[key] })
}

// dropVariants removes the members that a case-blind parser would take for one of keys, and the gate would overlook.
func dropVariants(o mcp.Object, keys ...string) {
	maps.DeleteFunc(o, func(name string, _ any) bool {
		return slices.ContainsFunc(keys, func(key string) bool { return name != key && strings.EqualFold(name, key) })
	})
}
