package proxy

import "github.com/postern-proxy/postern/rules"

// identify says who is calling. It does no I/O, and its answer can change while a connection is open.
func (p *Proxy) identify(policy *rules.Policy, from *rules.Arrival) (rules.Caller, error) {
	return from.Caller(policy)
}
