package toolgate

import (
	"slices"
	"strings"

	"github.com/postern-proxy/postern/internal/mcp"
	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/internal/tools"
	"github.com/postern-proxy/postern/rules"
)

// action is a call of one pinned tool, with the arguments that the server would get.
type action struct {
	tool      *tools.Tool
	arguments mcp.Object
}

// callTool is the path of one tools/call. Nothing of it reaches the server before the last step.
func (x *exchange) callTool() error {
	if x.findsActions() {
		return x.findActions()
	}
	if c, err := x.takeContinuation(); err != nil {
		return err
	} else if c != nil {
		return x.proceed(c)
	}
	a, err := x.resolve()
	if err != nil {
		return err
	}
	if err := x.checkArguments(a); err != nil {
		return err
	}
	if err := x.checkPin(a.tool); err != nil {
		return err
	}
	if a.tool.Class != rules.Read {
		return x.write(a)
	}
	return x.send(a, pick(x.message.Params, "_meta", "inputResponses", "requestState"))
}

func (x *exchange) findsActions() bool {
	return x.route.MCP().Expose == rules.Handles && x.message.Params.Text("name") == findActions
}

// resolve finds the tool that the client means.
func (x *exchange) resolve() (action, error) {
	params := x.message.Params
	arguments, isObject := params["arguments"].(map[string]any)
	if !isObject && params["arguments"] != nil {
		return action{}, errArguments("arguments must be an object")
	}
	if x.route.MCP().Expose == rules.Handles {
		return x.resolveHandle(params.Text("name"), arguments)
	}
	tool := x.catalogue.Tool(params.Text("name"))
	if tool == nil {
		return action{}, &refusal.Error{Code: refusal.ToolNotAllowed, What: "no tool of this name is pinned and allowed", Key: "routes[].mcp.tools"}
	}
	x.note(tool)
	if err := mcp.CheckParamHeaders(x.r.Header, x.message, tool.Definition.Object("inputSchema")); err != nil {
		return action{}, errHeaderMismatch(err)
	}
	if arguments == nil {
		arguments = map[string]any{}
	}
	return action{tool, arguments}, nil
}

// note names the tool in the log, as the lock file spells it.
func (x *exchange) note(tool *tools.Tool) {
	x.Record.Tool, x.Record.Class = tool.Name, tool.Class
}

func (x *exchange) checkArguments(a action) error {
	if err := a.tool.Check(a.arguments); err != nil {
		return err
	}
	if x.Record.RequestBytes > max(a.tool.Limits.Request, x.route.Limits().Request) {
		return errRequestTooLarge(a.tool.Limits.Request)
	}
	return nil
}

// checkPin refuses a tool that the server no longer offers, to this caller, as it was reviewed.
func (x *exchange) checkPin(tool *tools.Tool) error {
	if tool.Class == rules.Read && x.listings.recent(x).has(tool) {
		return nil
	}
	ctx, cancel := x.timed(tool.Limits.Timeout)
	defer cancel()
	offered, err := x.listings.fresh(ctx, x)
	if err == nil && !offered.has(tool) {
		return errStale()
	}
	return err
}

// checkPinAsWriter is checkPin with the credential that a write carries, which may be shown other tools.
func (x *exchange) checkPinAsWriter(tool *tools.Tool) error {
	ctx, cancel := x.timed(tool.Limits.Timeout)
	defer cancel()
	writer := x.lister()
	writer.writes = true
	offered, err := x.listings.compare(ctx, writer)
	if err == nil && !offered.has(tool) {
		return errStale()
	}
	return blame(ctx, err)
}

// send adds the action to the other params of its call.
func (x *exchange) send(a action, params mcp.Object) error {
	params["name"], params["arguments"] = a.tool.Name, map[string]any(a.arguments)
	request := x.link.post(&mcp.Message{ID: x.message.ID, Method: methodCall, Params: params}, a.tool.Definition.Object("inputSchema"), a.tool.Limits)
	request.Read = a.tool.Class == rules.Read
	// The envelope may exceed a tool's small limit, which its arguments have passed.
	request.Limits.Request = max(request.Limits.Request, int64(len(request.Body)))
	return x.forward(request)
}

// listTools answers tools/list with nothing that a person has not reviewed.
func (x *exchange) listTools() error {
	result := mcp.Object{"tools": fixedTools}
	if x.route.MCP().Expose == rules.Names {
		offered, current, err := x.offered()
		if err == nil {
			err = x.makeRoomFor(offered, 1)
		}
		if err != nil {
			return err
		}
		// The list stands in for the server's, so it comes in the form that the server chose.
		if current.streamed && strings.Contains(x.r.Header.Get("Accept"), typeEvents) {
			x.reply.beginEvents()
		}
		definitions := make([]any, len(offered))
		for i, tool := range offered {
			definitions[i] = tool.Definition
		}
		result["tools"] = definitions
	}
	if x.link.stateless() {
		result["ttlMs"], result["cacheScope"] = 0, "private"
	}
	return x.answer(result)
}

// offered returns the pinned tools that the server still offers this caller, and the listing that says so.
func (x *exchange) offered() (_ []*tools.Tool, current *listing, err error) {
	current = x.listings.recent(x)
	if current == nil {
		ctx, cancel := x.timed(x.route.Limits().Timeout)
		defer cancel()
		if current, err = x.listings.fresh(ctx, x); err != nil {
			return nil, nil, err
		}
	}
	return slices.DeleteFunc(slices.Clone(x.catalogue.Tools()), func(tool *tools.Tool) bool { return !current.has(tool) }), current, nil
}
