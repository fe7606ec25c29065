package toolgate

import (
	"context"
	"net/http"
	"sync"

	"github.com/postern-proxy/postern/internal/approval"
	"github.com/postern-proxy/postern/internal/budget"
	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/internal/store"
	"github.com/postern-proxy/postern/internal/telemetry"
	"github.com/postern-proxy/postern/internal/tools"
	"github.com/postern-proxy/postern/rules"
)

// Request is one streamable HTTP request to a server.
type Request struct {
	Method string
	Header http.Header
	Body   []byte
	// Read says that the request changes nothing, which picks its credential.
	Read   bool
	Limits rules.Limits
}

// Origin reaches one server as one caller. It is safe for concurrent use.
type Origin interface {
	// Send sends r once. The answer's body is capped, decoded and scrubbed, and a cut is a read error.
	Send(ctx context.Context, r Request) (*http.Response, error)
}

// SendError is a refusal from an Origin that knows whether the server received the request.
type SendError struct {
	Refusal *refusal.Error
	Receipt refusal.Receipt
}

func (e *SendError) Error() string { return e.Refusal.Error() }

func (e *SendError) Unwrap() error { return e.Refusal }

// Call is what the gate needs to serve one request. All of it is required.
type Call struct {
	Policy *rules.Policy
	Grant  *rules.Grant
	Origin Origin
	// Record gets the status, the sizes, the tool and any refusal that the gate delivers itself.
	Record *telemetry.Record
	// Renew identifies the caller again under the policy now in force, and grants the call afresh.
	// From then on, Origin sends under that Grant. The gate asks just before it sends a write.
	Renew func() (*rules.Policy, *rules.Grant, error)
}

// Gate serves every gated route.
type Gate struct {
	store    store.Store
	desk     *approval.Desk
	first    pins     // for every policy that did not come by Reload
	reloaded sync.Map // a weak pointer to a policy, to its *pins

	calls, answers *budget.Ledger

	draining context.Context
	drain    context.CancelFunc
}

// New returns a Gate that admits the tools pinned in lock. With no desk, it refuses every call that is not a read.
func New(store store.Store, lock *tools.Lock, desk *approval.Desk) *Gate {
	g := &Gate{store: store, first: pins{lock: lock}, desk: desk, calls: newCallRoom(), answers: newAnswerRoom()}
	g.draining, g.drain = context.WithCancel(context.Background())
	return g
}

// Serve answers one request to an MCP endpoint. An error is for the caller to
// deliver: as an HTTP refusal if nothing was written, and otherwise as a cut.
func (g *Gate) Serve(w http.ResponseWriter, r *http.Request, c Call) error {
	if err := c.Grant.Check(); err != nil {
		return err
	}
	c.Record.Enter(telemetry.Gate)
	server, err := g.pinsFor(c.Policy).serverFor(c.Grant.Route())
	if err != nil {
		return err
	}
	x := newExchange(g, server, w, r, c)
	defer x.kept.Release()
	defer x.lent.Wait()
	defer x.link.room.Release() // first, as a listing may be waiting for this room
	err = x.conclude(x.serve())
	if x.triesToWrite() {
		x.Record.Write.Caller = x.Grant.Caller().ID()
	}
	if x.sent != nil && x.sent.run != nil {
		x.finish()
	}
	return err
}

// server is what the gate keeps for one route.
type server struct {
	route     *rules.Route
	catalogue *tools.Catalogue
	listings  *listings
	// maxRequest is the largest of the route's and its tools' limits: the tool is unknown until the body is read.
	maxRequest int64
	// retired is done once a reload has replaced the server.
	retired context.Context
	retire  context.CancelFunc
}

// pinned returns a tool, unless its pin is no longer the one given.
func (s *server) pinned(name, pin string) (*tools.Tool, error) {
	tool := s.catalogue.Tool(name)
	if tool == nil || tool.Pin.String() != pin {
		return nil, errStale()
	}
	return tool, nil
}

func (p *pins) serverFor(route *rules.Route) (*server, error) {
	known, _ := p.servers.Load(route.Name())
	if s, ok := known.(*server); ok && s.route == route {
		return s, nil
	}
	if route.MCP() == nil {
		return nil, errNotAllowed("the route has no MCP endpoint", "routes[].mcp")
	}
	catalogue, err := p.lock.Catalogue(route)
	if err != nil {
		return nil, &refusal.Error{Code: refusal.ToolNotAllowed, What: "the route's overrides do not fit its pinned tools", Key: "routes[].mcp.overrides"}
	}
	s := &server{route: route, catalogue: catalogue, listings: newListings(route, catalogue), maxRequest: route.Limits().Request}
	s.retired, s.retire = context.WithCancel(context.Background())
	for _, rule := range route.MCP().Overrides {
		s.maxRequest = max(s.maxRequest, rule.Limits.Request)
	}
	// Of two first calls, both must end up with the same listings.
	if known == nil {
		p.servers.LoadOrStore(route.Name(), s)
	} else {
		p.servers.CompareAndSwap(route.Name(), known, s)
	}
	return p.serverFor(route)
}
