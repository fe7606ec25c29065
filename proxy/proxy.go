// Package proxy is the one path that every call takes, whatever its listener or HTTP version.
//
// The order of the steps is fixed here and no config changes it. Hand a Proxy
// to a mitm.Server, which terminates TLS and says how each connection arrived.
package proxy

import (
	"cmp"
	"net/http"
	"net/netip"
	"sync/atomic"

	"github.com/postern-proxy/postern/internal/approval"
	"github.com/postern-proxy/postern/internal/budget"
	"github.com/postern-proxy/postern/internal/quota"
	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/internal/store"
	"github.com/postern-proxy/postern/internal/telemetry"
	"github.com/postern-proxy/postern/internal/toolgate"
	"github.com/postern-proxy/postern/resolver"
	"github.com/postern-proxy/postern/rules"
	"github.com/postern-proxy/postern/vaultcreds"
)

// Record is what is told of a call once it is over. It holds no path, header, body or secret.
type Record = telemetry.Record

// Options are a Proxy's parts. Policy, Pool, Credentials and Observe are required.
type Options struct {
	Policy      *rules.Policy
	Pool        *resolver.Pool
	Credentials *vaultcreds.Reader
	// Gate serves the routes with mcp. Without it they refuse every call.
	Gate *toolgate.Gate
	// Approvals, if set, lets calls wait for a person, and keeps the audit record of every write.
	Approvals *approval.Desk
	// Fleet, if set, adds sandboxes to those that the config lists by address. Without it, every proof is refused.
	Fleet Fleet
	// Store, if set, shares rates and redirect passes with other replicas.
	Store store.Store
	// Observe is given each call's record, and must neither block nor keep it.
	Observe func(*Record)
}

// Proxy decides and forwards calls.
type Proxy struct {
	policy      atomic.Pointer[rules.Policy]
	open        openCalls
	windows     budget.Room
	redirects   rules.Redirects
	quotas      *quota.Keeper
	pool        *resolver.Pool
	credentials *vaultcreds.Reader
	gate        *toolgate.Gate
	approvals   *approval.Desk
	fleet       Fleet
	observe     func(*Record)
}

// New returns a Proxy.
func New(opts Options) *Proxy {
	p := &Proxy{pool: opts.Pool, credentials: opts.Credentials, gate: opts.Gate, approvals: opts.Approvals, fleet: opts.Fleet, observe: opts.Observe}
	shared := cmp.Or[store.Store](opts.Store, new(store.Memory))
	p.redirects.Passes, p.quotas = storedPasses{shared}, quota.New(shared)
	p.policy.Store(opts.Policy)
	return p
}

// ServeCall answers one request, and reports it once.
func (p *Proxy) ServeCall(w http.ResponseWriter, r *http.Request, from *rules.Arrival) {
	c := p.begin(w, r, from)
	c.end(c.serve())
}

// Admit refuses a connection whose source is no sandbox.
func (p *Proxy) Admit(from *rules.Arrival) error {
	_, err := from.Caller(p.policy.Load())
	return err
}

// Refuse answers and reports a request that was too broken to become a call.
func (p *Proxy) Refuse(w http.ResponseWriter, from *rules.Arrival, err error) {
	c := p.begin(w, &http.Request{}, from)
	c.record.Sandbox = p.sandboxName(from)
	c.end(err)
}

// Dropped reports a connection that could not be answered.
func (p *Proxy) Dropped(from *rules.Arrival, err *refusal.Error) {
	record := telemetry.Begin(telemetry.Connection, from.Source)
	record.Sandbox, record.Target = p.sandboxName(from), from.Target()
	record.Refusal, record.Cause = err.Code, err.Cause
	p.observe(&record)
}

// Resolves says whether the sandbox's DNS answers for a name, and reports a name that it does not.
func (p *Proxy) Resolves(source netip.Addr, name string) bool {
	policy := p.policy.Load()
	host, _ := rules.ParseHost(name)
	from := rules.Arrival{Source: source, Identity: p.At(source)}
	caller, err := from.Caller(policy)
	if err == nil && policy.Resolves(caller, host) {
		return true
	}
	record := telemetry.Begin(telemetry.DNS, source)
	record.Sandbox, record.Target.Host, record.Refusal = caller.Name(), host, refusal.HostNotAllowed
	if err != nil {
		record.Refusal = refusal.CodeOf(err)
	}
	p.observe(&record)
	return false
}

func (p *Proxy) sandboxName(from *rules.Arrival) string {
	caller, _ := from.Caller(p.policy.Load())
	return caller.Name()
}
