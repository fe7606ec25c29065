package tools

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/postern-proxy/postern/internal/mcp"
	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/internal/visible"
)

const (
	overridesKey = "routes[].mcp.overrides"
	maxFaults    = 4   // named in one refusal
	maxFaultText = 300 // bytes, before escaping
)

// Check refuses arguments, under their real names, that the tool must not be sent.
// The *refusal.Error may quote them in What, and never does in Cause.
func (t *Tool) Check(args mcp.Object) error {
	value := map[string]any(args)
	if value == nil {
		value = map[string]any{}
	}
	if int64(len(mcp.Append(make([]byte, 0, 256), value))) > t.Limits.Request {
		return &refusal.Error{
			Code: refusal.RequestTooLarge, Key: overridesKey, Cause: "arguments over the tool's limit",
			What: fmt.Sprintf("this tool takes at most %d bytes of arguments", t.Limits.Request),
		}
	}
	compiled, err := t.schemas()
	if err != nil {
		return &refusal.Error{
			Code: refusal.ToolNotAllowed, Cause: "unusable schema or override",
			What: "this tool's arguments cannot be checked: `postern tools diff` tells the operator why",
		}
	}
	return compiled.check(value)
}

func (s schemas) check(args map[string]any) error {
	if err := checkNumbers(args); err != nil {
		return invalid("number out of range", err.Error())
	}
	work := meter{left: maxSteps}
	if !work.affords(s.own, args) || !work.affords(s.narrow, args) {
		return tooCostly()
	}
	if err := s.own.Validate(args); err != nil {
		return invalid("pinned schema", faults(err))
	}
	if err := work.checkDeclared([]*jsonschema.Schema{s.own}, args, nil); err != nil {
		return err
	}
	if s.narrow == nil {
		return nil
	}
	if err := s.narrow.Validate(args); err != nil {
		refused := invalid("operator's schema", "the operator allows less than the tool does: "+faults(err))
		refused.Key = overridesKey
		return refused
	}
	// Where the tool takes any field, one in another case would slip past the operator's schema.
	work.narrowing = true
	return work.checkDeclared([]*jsonschema.Schema{s.narrow}, args, nil)
}

func invalid(cause, what string) *refusal.Error {
	return &refusal.Error{Code: refusal.ArgumentsInvalid, What: what, Cause: cause}
}

func tooCostly() error {
	return invalid("too costly to check", "the arguments are too large or too deep to check against this tool's schema")
}

// faults describes a few of the places where validation failed.
func faults(err error) string {
	root, ok := errors.AsType[*jsonschema.ValidationError](err)
	if !ok {
		return brief(err.Error())
	}
	found := appendFaults(nil, root)
	slices.Sort(found)
	return strings.Join(slices.Compact(found), "; ")
}

func appendFaults(found []string, err *jsonschema.ValidationError) []string {
	if len(err.Causes) == 0 {
		return append(found, brief(err.Error()))
	}
	for _, cause := range err.Causes {
		if len(found) < maxFaults {
			found = appendFaults(found, cause)
		}
	}
	return found
}

// brief makes text that may quote outside input short and safe. It drops the middle, as the end often holds the reason.
func brief(text string) string {
	if len(text) > maxFaultText {
		text = strings.ToValidUTF8(text[:maxFaultText/2]+"…"+text[len(text)-maxFaultText/2:], "")
	}
	return visible.Text(text)
}
