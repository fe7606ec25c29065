package toolgate

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/postern-proxy/postern/internal/batch"
	"github.com/postern-proxy/postern/internal/budget"
	"github.com/postern-proxy/postern/internal/mcp"
	"github.com/postern-proxy/postern/internal/tools"
	"github.com/postern-proxy/postern/rules"
)

// recentListings bounds the listings that a route keeps for recheck.
const recentListings = 1024

// listing says which pinned tools a server offered one viewer, unchanged. Nil has none.
type listing struct {
	unchanged map[*tools.Tool]bool
	started   time.Time
	epoch     uint64
	streamed  bool // the server answered with events
}

func (l *listing) has(tool *tools.Tool) bool { return l != nil && l.unchanged[tool] }

// viewer is a digest of all that a server's list of tools may vary with.
type viewer string

func viewerOf(x *exchange) viewer {
	seen := []any{x.link.meta}
	for _, name := range passedHeaders {
		seen = append(seen, x.link.header.Get(name))
	}
	return viewer(x.digest(string(mcp.Append(nil, seen))))
}

// listings lists one route's tools, for many calls at once.
type listings struct {
	route     *rules.Route
	catalogue *tools.Catalogue
	group     *batch.Group[viewer, *listing]
	kept      *lru.Cache[viewer, *listing]
	compared  atomic.Pointer[comparedList]
	epoch     atomic.Uint64 // counts the changes that the server has announced

	mu      sync.Mutex
	waiting map[viewer]map[*exchange]bool
}

func newListings(route *rules.Route, catalogue *tools.Catalogue) *listings {
	l := &listings{route: route, catalogue: catalogue, waiting: map[viewer]map[*exchange]bool{}}
	l.group = batch.New(route.Limits().Timeout, l.fetch)
	l.kept, _ = lru.New[viewer, *listing](recentListings) // it fails only for a size below one
	return l
}

// recent returns a listing that the route's recheck lets a read rely on, or nil.
func (l *listings) recent(x *exchange) *listing {
	recheck := l.route.MCP().Recheck
	if recheck == 0 {
		return nil
	}
	if kept, ok := l.kept.Get(viewerOf(x)); ok && kept.epoch == l.epoch.Load() && time.Since(kept.started) < recheck {
		return kept
	}
	return nil
}

// drop ends the use of every listing that has started so far.
func (l *listings) drop() { l.epoch.Add(1) }

// fresh returns a listing that started after it was called.
func (l *listings) fresh(ctx context.Context, x *exchange) (*listing, error) {
	who := viewerOf(x)
	l.join(who, x)
	defer l.leave(who, x)
	current, err := l.group.Do(ctx, who)
	if errors.Is(err, batch.ErrTimeout) || errors.Is(err, context.DeadlineExceeded) {
		err = errDeadline(l.route.Limits().Timeout)
	}
	return current, blame(ctx, err)
}

func (l *listings) join(who viewer, x *exchange) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.waiting[who] == nil {
		l.waiting[who] = map[*exchange]bool{}
	}
	l.waiting[who][x] = true
}

func (l *listings) leave(who viewer, x *exchange) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if delete(l.waiting[who], x); len(l.waiting[who]) == 0 {
		delete(l.waiting, who)
	}
}

// borrow picks a waiting call, whose Grant then lasts until the listing is over, even if its client leaves.
func (l *listings) borrow(who viewer) *exchange {
	l.mu.Lock()
	defer l.mu.Unlock()
	for x := range l.waiting[who] {
		x.lent.Add(1)
		return x
	}
	return nil
}

func (l *listings) fetch(ctx context.Context, who viewer) (*listing, error) {
	lender := l.borrow(who)
	if lender == nil {
		return nil, context.Canceled
	}
	defer lender.lent.Done()
	current, err := l.compare(ctx, lender.lister())
	if err == nil {
		l.keep(who, current)
	}
	return current, err
}

// lister returns a copy of the call's link with room of its own, since a listing can outlast the call's interest in it.
func (x *exchange) lister() link {
	lister := x.link
	lister.room = x.link.room.Sibling()
	return lister
}

// compare lists the server's tools, and holds them against their pins.
func (l *listings) compare(ctx context.Context, lister link) (*listing, error) {
	defer lister.room.Release()
	current := &listing{unchanged: map[*tools.Tool]bool{}, started: time.Now(), epoch: l.epoch.Load()}
	reader := &listReader{earlier: l.compared.Load()}
	lister.listing = reader
	definitions, err := lister.list(ctx, l.route.Limits())
	// The error outlasts the room, and goes to every call that waited.
	if rejected, ok := errors.AsType[*rejection](err); ok && len(mcp.Append(nil, rejected.detail)) > budget.Small {
		rejected.detail = rpcError(codeInternal, "the server answered tools/list with an error that is too long to pass on")
	}
	if err != nil {
		return nil, err
	}
	current.streamed = reader.streamed
	if reader.repeated {
		current.unchanged = reader.earlier.unchanged
		return current, nil
	}
	for _, definition := range definitions {
		if tool := l.catalogue.Tool(definition.Text("name")); tool != nil {
			// Of two tools with one name, nobody knows which would run.
			_, repeated := current.unchanged[tool]
			current.unchanged[tool] = !repeated && tools.PinOf(definition) == tool.Pin
		}
	}
	if reader.digest != nil {
		l.compared.Store(&comparedList{*reader.digest, current.unchanged})
	}
	return current, nil
}

func (l *listings) keep(who viewer, current *listing) {
	if l.route.MCP().Recheck == 0 {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if kept, ok := l.kept.Peek(who); !ok || !kept.started.After(current.started) {
		l.kept.Add(who, current)
	}
}
