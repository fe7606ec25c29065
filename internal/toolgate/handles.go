package toolgate

import (
	"crypto/rand"
	"encoding/base64"
	"maps"
	"slices"
	"time"

	"github.com/postern-proxy/postern/internal/mcp"
	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/internal/store"
	"github.com/postern-proxy/postern/internal/tools"
	"github.com/postern-proxy/postern/rules"
)

const handleLife = 10 * time.Minute

// A handle is stored under its digest, with the tool's pin and then its name.
var handleSpace = &store.Space{Name: "handle.v1", PerOwner: 2 * maxTools, Evicts: true}

// issueHandles returns a new handle for each tool.
func (x *exchange) issueHandles(found []*tools.Tool) ([]string, error) {
	handles, entries := make([]string, len(found)), make(store.Entries, len(found))
	for i, tool := range found {
		var secret [32]byte
		rand.Read(secret[:])
		handles[i] = base64.RawURLEncoding.EncodeToString(secret[:])
		entries[x.digest(handles[i])] = slices.Concat(tool.Pin[:], []byte(tool.Name))
	}
	return handles, x.store.Put(x.r.Context(), x.shelf(handleSpace), entries, handleLife)
}

func (x *exchange) redeem(handle string) (*tools.Tool, error) {
	entry, err := x.store.Get(x.r.Context(), x.shelf(handleSpace), x.digest(handle))
	if err != nil {
		return nil, err
	}
	const pinSize = len(tools.Pin{})
	if len(entry) < pinSize {
		return nil, &refusal.Error{Code: refusal.HandleInvalid, What: "the handle is unknown or has expired; get a new one from " + findActions}
	}
	tool := x.catalogue.Tool(string(entry[pinSize:]))
	if tool == nil || tool.Pin != tools.Pin(entry) {
		return nil, errStale()
	}
	return tool, nil
}

// resolveHandle reads a call of read_action or run_action.
func (x *exchange) resolveHandle(name string, outer mcp.Object) (action, error) {
	if name != readAction && name != runAction {
		return action{}, &refusal.Error{
			Code: refusal.ToolNotAllowed, Key: "routes[].mcp.expose",
			What: "tools are not called by name here; get a handle from " + findActions + ", and pass it to " + readAction + " or " + runAction,
		}
	}
	if name == runAction {
		// Some models fill in every parameter, and leave those that they do not mean empty.
		if id := outer.Text("approval"); id != "" {
			return x.resolveApproval(id, outer)
		} else if outer["approval"] == nil || outer["approval"] == "" {
			outer = maps.Clone(outer)
			delete(outer, "approval")
		}
	}
	if len(pick(outer, "handle", "arguments")) != len(outer) {
		return action{}, errArguments(name + " takes only handle and arguments; the action's parameters go inside arguments")
	}
	tool, err := x.redeem(outer.Text("handle"))
	if err != nil {
		return action{}, err
	}
	x.note(tool)
	if name == readAction && tool.Class != rules.Read {
		return action{}, &refusal.Error{Code: refusal.ToolNotAllowed, What: readAction + " takes only reads; use " + runAction + " for this handle"}
	}
	arguments, err := innerArguments(outer["arguments"])
	if err == nil {
		arguments, err = tool.RealNames(arguments)
	}
	return action{tool, arguments}, err
}

func (x *exchange) resolveApproval(id string, outer mcp.Object) (action, error) {
	arguments, err := innerArguments(outer["arguments"])
	if err != nil || len(arguments) > 0 || outer.Text("handle") != "" || len(pick(outer, "approval", "handle", "arguments")) != len(outer) {
		return action{}, errArguments("approval goes alone: it runs the call that was approved, with the arguments that it had")
	}
	return x.recall(id)
}

// innerArguments also takes an object written as a JSON string, which some models send for an open object.
func innerArguments(value any) (_ mcp.Object, err error) {
	if value == nil || value == "" {
		return mcp.Object{}, nil
	}
	if text, ok := value.(string); ok {
		if value, err = mcp.ParseValue([]byte(text)); err != nil {
			return nil, errArguments("arguments is a string, but not strict JSON: " + err.Error())
		}
	}
	if arguments, ok := value.(map[string]any); ok {
		return arguments, nil
	}
	return nil, errArguments("arguments must be an object")
}
