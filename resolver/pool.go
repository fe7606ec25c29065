package resolver

import (
	"context"
	"hash/maphash"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/postern-proxy/postern/internal/fdlimit"
	"github.com/postern-proxy/postern/rules"
)

// Options configure a [Pool].
type Options struct {
	Upstream rules.Upstream

	// Reserved lists, as host:port, what no route may reach: Postern's own
	// listeners and its Vault. An unspecified or empty host covers all of this
	// machine's addresses. A name is refused as such, and is looked up whenever
	// a route's `addresses` would open a dial to its port; if that lookup fails,
	// so does the dial. The upstream proxy is reserved without being listed.
	Reserved []string

	// Dial, if set, replaces the socket in tests. It sees only addresses that
	// passed the checks, and those of the upstream proxy.
	Dial func(ctx context.Context, to netip.AddrPort) (net.Conn, error)
}

// Want says what kind of connection a call needs.
type Want struct {
	HTTP2 bool // offer HTTP/2 beside HTTP/1.1
	Fresh bool // do not take one from the pool
}

// Pool makes and keeps connections to origins. A connection serves one
// sandbox, route and target. A Pool is safe for concurrent use.
type Pool struct {
	dialer    dialer
	seed      maphash.Seed
	shards    [32]shard
	maxIdle   int64
	idle      atomic.Int64
	wideCalls atomic.Int64 // in progress on links with wideWindow
	closed    atomic.Bool
}

// shard spreads the scopes over several locks.
type shard struct {
	mu      sync.Mutex
	buckets map[poolKey]*bucket
}

type poolKey struct {
	scope      rules.Scope
	offerHTTP2 bool
}

// NewPool checks the options. It contacts nothing.
func NewPool(opts Options) (*Pool, error) {
	proxy, err := parseUpstreamProxy(opts.Upstream)
	if err != nil {
		return nil, err
	}
	if proxy != nil {
		opts.Reserved = append(slices.Clip(opts.Reserved), proxy.String())
	}
	reserved, err := parseReserved(opts.Reserved)
	if err != nil {
		return nil, err
	}
	roots, err := loadRoots(opts.Upstream.CAFile)
	if err != nil {
		return nil, err
	}
	p := &Pool{
		dialer:  dialer{names: newNames(opts.Upstream), reserved: reserved, ownAddrs: interfaceAddrs, roots: roots, proxy: proxy, hook: opts.Dial},
		maxIdle: int64(min(maxIdle, fdlimit.Pooled())),
		seed:    maphash.MakeSeed(),
	}
	for i := range p.shards {
		p.shards[i].buckets = make(map[poolKey]*bucket)
	}
	return p, nil
}

// Connect returns a connection to the grant's target, for one request. The
// error is a refusal, or ctx's own.
func (p *Pool) Connect(ctx context.Context, g *rules.Grant, want Want) (*Conn, error) {
	if err := g.Check(); err != nil {
		return nil, err
	}
	if p.closed.Load() {
		return nil, unreachable("the pool is closed")
	}
	b := p.enter(poolKey{g.Scope(), want.HTTP2 && g.Target().TLS})
	c := &Conn{grant: g, bucket: b}
	var err error
	if want.Fresh {
		c.link, err = b.dial(ctx, g, nil)
	} else {
		c.link, c.reused, err = b.takeOrDial(ctx, g)
	}
	if err != nil {
		b.leave()
		return nil, err
	}
	return c, nil
}

// enter returns the key's bucket, which is kept until the caller leaves it.
func (p *Pool) enter(key poolKey) *bucket {
	s := &p.shards[maphash.Comparable(p.seed, key)%uint64(len(p.shards))]
	s.mu.Lock()
	defer s.mu.Unlock()
	b := s.buckets[key]
	if b == nil {
		b = &bucket{shard: s, pool: p, key: key}
		s.buckets[key] = b
	}
	b.callers++
	return b
}

// Close closes the idle connections now, and the others when they are released.
func (p *Pool) Close() {
	p.closed.Store(true)
	p.Retain(new(rules.Policy))
}

// Retain is Close for the connections whose route is not one of policy's.
func (p *Pool) Retain(policy *rules.Policy) {
	for i := range p.shards {
		s := &p.shards[i]
		s.mu.Lock()
		for _, b := range s.buckets {
			if b.orphaned = !policy.Covers(b.key.scope); b.orphaned {
				b.retireWhere(func(*link) bool { return true })
				b.forgetIfEmpty()
			}
		}
		s.mu.Unlock()
	}
}
