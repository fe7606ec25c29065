package review

import (
	"fmt"
	"maps"
	"slices"

	"github.com/postern-proxy/postern/internal/mcp"
	"github.com/postern-proxy/postern/internal/tools"
	"github.com/postern-proxy/postern/rules"
)

// Check compares the config's overrides with the lock, and talks to no server.
// An override that would refuse every call is an error, and one that does nothing is a warning.
func Check(policy *rules.Policy) (warnings []string, err error) {
	routes := policy.Gated()
	if len(routes) == 0 {
		return nil, nil
	}
	lock, err := tools.ReadLock(policy.LockFile())
	if err != nil {
		return nil, err
	}
	for _, route := range routes {
		pinned := lock.Pins(route.Name()).Tools
		if err := checkOverrides(route, pinned); err != nil {
			return nil, err
		}
		if err := checkStateSources(route, lock); err != nil {
			return nil, err
		}
		if len(pinned) == 0 {
			warnings = append(warnings, route.Name()+": no tool is pinned, so none can be called: see `postern tools pin`")
			continue
		}
		offered := map[string][]mcp.Object{}
		for name, definition := range pinned {
			offered[name] = []mcp.Object{definition}
		}
		for _, warning := range strayOverrides(route, offered, "that is pinned") {
			warnings = append(warnings, route.Name()+": "+warning)
		}
	}
	return warnings, nil
}

func checkStateSources(route *rules.Route, lock *tools.Lock) error {
	catalogue, err := lock.Catalogue(route)
	if err != nil {
		return err
	}
	for _, tool := range catalogue.Tools() {
		name := tool.Rule.StateFrom.Tool
		if name == "" || tool.Class == rules.Read {
			continue
		}
		if source := catalogue.Tool(name); source == nil || source.Class != rules.Read {
			return fmt.Errorf("%s: every call of %+q would be refused: its state_from, %+q, is not a pinned and allowed read", route.Name(), tool.Name, name)
		}
	}
	return nil
}

func checkOverrides(route *rules.Route, pinned map[string]mcp.Object) error {
	for _, name := range slices.Sorted(maps.Keys(route.MCP().Overrides)) {
		definition := pinned[name]
		if definition == nil { // a tool that takes anything shows the override's own faults
			definition = mcp.Object{"name": name, "inputSchema": map[string]any{"additionalProperties": true}}
		}
		if err := tools.NewTool(route, definition).Usable(); err != nil {
			return fmt.Errorf("%s: every call of %+q would be refused: %w", route.Name(), name, err)
		}
	}
	return nil
}
