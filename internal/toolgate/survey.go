package toolgate

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"time"

	"github.com/postern-proxy/postern/internal/mcp"
	"github.com/postern-proxy/postern/rules"
)

// lastWithSessions is the revision that the gate offers a server which is not stateless.
const lastWithSessions = "2025-11-25"

// Offer is what a server has for review.
type Offer struct {
	Tools        []mcp.Object
	Instructions string
}

// Survey asks a server of either era for its tools and instructions, as a client with every capability that the route opens.
func Survey(ctx context.Context, origin Origin, route *rules.Route) (Offer, error) {
	return survey(ctx, origin, route, true)
}

// SurveyInSession is Survey for a server that must be sent initialize before anything else.
func SurveyInSession(ctx context.Context, origin Origin, route *rules.Route) (Offer, error) {
	return survey(ctx, origin, route, false)
}

func survey(ctx context.Context, origin Origin, route *rules.Route, stateless bool) (_ Offer, err error) {
	limits := route.Limits()
	ctx, cancel := context.WithTimeoutCause(ctx, limits.Timeout, errDeadline(limits.Timeout))
	defer cancel()
	client := map[string]any{"name": "postern", "version": "1"}
	capabilities := map[string]any{"elicitation": map[string]any{}, "sampling": map[string]any{}, "roots": map[string]any{}}
	narrowClient(route.MCP(), capabilities)

	room := newAnswerRoom().Lease("") // a survey is alone in its process
	l := &link{
		origin: origin, room: room, header: http.Header{headerVersion: {firstStateless}},
		meta: mcp.Object{metaVersion: firstStateless, metaClient: client, metaCapabilities: capabilities},
	}
	var hello outcome
	if stateless {
		hello, err = l.ask(ctx, methodDiscover, mcp.Object{}, limits)
	}
	versions, _ := hello.result["supportedVersions"].([]any)
	if _, rejected := errors.AsType[*rejection](err); rejected || err == nil && !slices.Contains(versions, any(firstStateless)) {
		l = &link{origin: origin, room: room, header: http.Header{}}
		defer l.endSession(context.WithoutCancel(ctx), limits)
		hello, err = l.initialize(ctx, mcp.Object{"protocolVersion": lastWithSessions, "clientInfo": client, "capabilities": capabilities}, limits)
	}
	if err != nil {
		return Offer{}, blame(ctx, err)
	}
	definitions, err := l.list(ctx, limits)
	return Offer{Tools: definitions, Instructions: hello.result.Text("instructions")}, blame(ctx, err)
}

func (l *link) initialize(ctx context.Context, params mcp.Object, limits rules.Limits) (outcome, error) {
	hello, err := l.ask(ctx, methodInitialize, params, limits)
	if session := hello.header.Get(headerSession); session != "" {
		l.header.Set(headerSession, session)
	}
	if err != nil {
		return hello, err
	}
	version := hello.result.Text("protocolVersion")
	if _, err := time.Parse(time.DateOnly, version); err != nil {
		return hello, errBrokeOff("the server named no revision of the protocol")
	}
	l.header.Set(headerVersion, version)
	_, err = l.tell(ctx, l.post(&mcp.Message{Method: "notifications/initialized"}, nil, limits))
	return hello, err
}

func (l *link) endSession(ctx context.Context, limits rules.Limits) {
	if l.header.Get(headerSession) != "" {
		_, _ = l.tell(ctx, l.bodiless(http.MethodDelete, limits)) // a server may refuse, and let it expire
	}
}
