package review

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/internal/service"
	"github.com/postern-proxy/postern/internal/stdio"
	"github.com/postern-proxy/postern/internal/strictyaml"
	"github.com/postern-proxy/postern/internal/telemetry"
	"github.com/postern-proxy/postern/internal/toolgate"
	"github.com/postern-proxy/postern/rules"
)

// Scope is the servers to look at, and the sandbox to ask them as.
type Scope struct {
	policy *rules.Policy
	caller rules.Caller
	routes []*rules.Route
}

// Choose picks gated routes and local servers by name, or all of them.
func Choose(policy *rules.Policy, sandbox string, names []string) (Scope, error) {
	routes := policy.Gated()
	if len(routes) == 0 {
		return Scope{}, errors.New("the config has no route with an mcp key, and no servers")
	}
	var known []string
	for _, route := range routes {
		known = append(known, route.Name())
	}
	for _, name := range names {
		if !slices.Contains(known, name) {
			return Scope{}, fmt.Errorf("no MCP route or server is named %q; %s", name, strictyaml.Suggest(name, known))
		}
	}
	routes = slices.DeleteFunc(routes, func(r *rules.Route) bool { return len(names) > 0 && !slices.Contains(names, r.Name()) })
	caller, err := policy.CallerNamed(sandbox)
	return Scope{policy, caller, routes}, err
}

// survey lists a server's tools by the path that the gate's own requests take.
func (s Scope) survey(ctx context.Context, route *rules.Route) (toolgate.Offer, error) {
	if route.Server() != nil {
		offer, err := s.surveyLocal(ctx, route, toolgate.Survey)
		// Some older servers exit, or say nothing, if their first message is not initialize.
		if code := refusal.CodeOf(err); code == refusal.OriginBrokeOff || code == refusal.DeadlineExceeded {
			return s.surveyLocal(ctx, route, toolgate.SurveyInSession)
		}
		return offer, err
	}
	log := telemetry.NewLog(io.Discard, telemetry.JSON)
	defer log.Close()
	proxy, err := service.Open(s.policy, log)
	if err != nil {
		return toolgate.Offer{}, err
	}
	defer proxy.Close()
	origin, err := proxy.GateOrigin(s.policy.GateGrant(s.caller, route))
	if err != nil {
		return toolgate.Offer{}, err
	}
	return toolgate.Survey(ctx, origin, route)
}

type surveyor func(context.Context, toolgate.Origin, *rules.Route) (toolgate.Offer, error)

func (s Scope) surveyLocal(ctx context.Context, route *rules.Route, survey surveyor) (toolgate.Offer, error) {
	server, err := stdio.Start(ctx, s.policy, route)
	if err != nil {
		return toolgate.Offer{}, err
	}
	defer server.Close()
	return survey(ctx, server, route)
}
