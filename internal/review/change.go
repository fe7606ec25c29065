// Package review compares what MCP servers offer with the lock file, and pins what an operator accepts.
package review

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/postern-proxy/postern/internal/mcp"
	"github.com/postern-proxy/postern/internal/toolgate"
	"github.com/postern-proxy/postern/internal/tools"
	"github.com/postern-proxy/postern/rules"
)

// Status says how an offer differs from the lock.
type Status string

// The differences.
const (
	New        Status = "new"
	Changed    Status = "changed"
	Gone       Status = "gone"
	Unpinnable Status = "unpinnable"
)

const maxName = 128 // the protocol's advice

// Change is one difference. All its text is safe to show.
type Change struct {
	// Subject is "instructions", or "tool" and a quoted name.
	Subject string     `json:"subject"`
	Status  Status     `json:"status"`
	Class   rules.Risk `json:"class,omitempty"`
	// Note says why a tool cannot be pinned, or where its class comes from.
	Note string `json:"note,omitempty"`
	// Lines is the whole definition, each line marked with +, - or a space.
	Lines []string `json:"lines,omitempty"`

	accept func(*tools.Pins) // nil if Unpinnable
}

func (c Change) String() string {
	var out strings.Builder
	for _, line := range c.Lines {
		fmt.Fprintln(&out, "  "+line)
	}
	// The verdict comes last, so that no description can push it off the screen.
	fmt.Fprintf(&out, "%s: %s", c.Subject, c.Status)
	if c.Class != "" {
		fmt.Fprintf(&out, ", class %s", c.Class)
	}
	if c.Note != "" {
		fmt.Fprintf(&out, " (%s)", c.Note)
	}
	return out.String() + "\n"
}

// Server is how one server differs from its pins. All its text is safe to show.
type Server struct {
	Name      string   `json:"name"`
	Unchanged int      `json:"unchanged"`
	Changes   []Change `json:"changes"`
	Warnings  []string `json:"warnings,omitempty"`
	// Error says why the server's tools are not known.
	Error string `json:"error,omitempty"`
}

func compare(route *rules.Route, pins tools.Pins, offer toolgate.Offer) Server {
	server := Server{Name: route.Name(), Changes: []Change{}}
	if offer.Instructions != pins.Instructions {
		server.Changes = append(server.Changes, instructionsChange(pins.Instructions, offer.Instructions))
	}
	offered := map[string][]mcp.Object{}
	for _, definition := range offer.Tools {
		name := definition.Text("name")
		offered[name] = append(offered[name], definition)
	}
	server.Warnings = strayOverrides(route, offered, "of this server")
	maps.DeleteFunc(offered, func(name string, _ []mcp.Object) bool { return !route.MCP().Allows(name) })
	for _, name := range slices.Sorted(maps.Keys(offered)) {
		if change, differs := toolChange(route, pins.Tools[name], offered[name]); differs {
			server.Changes = append(server.Changes, change)
		} else {
			server.Unchanged++
		}
	}
	for _, name := range slices.Sorted(maps.Keys(pins.Tools)) {
		if offered[name] == nil {
			server.Changes = append(server.Changes, Change{
				Subject: subject(name), Status: Gone, accept: func(p *tools.Pins) { delete(p.Tools, name) },
			})
		}
	}
	return server
}

func subject(name string) string { return fmt.Sprintf("tool %+.*q", maxName, name) }

func instructionsChange(pinned, offered string) Change {
	change := Change{Subject: "instructions", Status: Changed, accept: func(p *tools.Pins) { p.Instructions = offered }}
	if pinned == "" {
		change.Status = New
	} else if offered == "" {
		change.Status = Gone
	}
	change.Lines = diff(textLines(pinned), textLines(offered))
	return change
}

// toolChange compares the definitions that a server lists under one name with the pinned one, which may be nil.
func toolChange(route *rules.Route, pinned mcp.Object, offered []mcp.Object) (change Change, differs bool) {
	tool := tools.NewTool(route, offered[0])
	change = Change{Subject: subject(tool.Name), Status: Unpinnable}
	if change.Note = obstacle(tool, len(offered)); change.Note != "" {
		return change, true
	}
	var before []string
	change.Status, change.Class = New, tool.Class
	if pinned != nil {
		old := tools.NewTool(route, pinned)
		if old.Pin == tool.Pin {
			return Change{}, false
		}
		change.Status, before = Changed, tools.Lines(pinned)
		if old.Class != tool.Class {
			change.Note = "it was " + string(old.Class)
		}
	}
	if own := tools.Classify(tool.Definition); own != tool.Class {
		change.Note = "by the config; otherwise " + string(own)
	}
	change.Lines = diff(before, tools.Lines(tool.Definition))
	change.accept = func(p *tools.Pins) { p.Tools[tool.Name] = tool.Definition }
	return change, true
}

func obstacle(tool *tools.Tool, listed int) string {
	if listed > 1 {
		return fmt.Sprintf("the server lists %d tools with this name", listed)
	}
	if tool.Name == "" || len(tool.Name) > maxName {
		return fmt.Sprintf("a name needs 1 to %d bytes", maxName)
	}
	if err := tool.Usable(); err != nil {
		return err.Error()
	}
	return ""
}

// strayOverrides finds settings that do nothing. A misspelt one leaves a tool wider than the operator thinks.
func strayOverrides(route *rules.Route, offered map[string][]mcp.Object, which string) []string {
	var warnings []string
	for name, rule := range route.MCP().Overrides {
		if offered[name] == nil {
			warnings = append(warnings, fmt.Sprintf("the override %+q names no tool %s", name, which))
			continue
		}
		for _, field := range tools.NewTool(route, offered[name][0]).StrayFields() {
			warnings = append(warnings, fmt.Sprintf("the override %+q narrows %+q, which is not the real name of a parameter", name, field))
		}
		properties := offered[name][0].Object("inputSchema").Object("properties")
		for _, own := range rule.Parameters {
			if properties[own] == nil {
				warnings = append(warnings, fmt.Sprintf("the override %+q renames %+q, which is no parameter of that tool", name, own))
			}
		}
	}
	slices.Sort(warnings)
	return warnings
}
