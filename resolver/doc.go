// Package resolver is the only place where Postern dials an origin, and it
// also answers the sandbox's DNS queries.
//
// A [Pool] connects only for a live [rules.Grant]. Each new connection does its
// own lookup, refuses the call if any answer is not public and not opened by
// the route, and dials those literal addresses, so a name cannot change between
// the check and the dial. Make one Pool for the process, list every listener
// and Vault in [Options.Reserved], and release each [Conn] exactly once.
//
// Connect before you read a credential: a call that is refused here then costs
// no Vault read. Nothing in this package sends a request twice; whether a retry
// is safe is for the caller to decide.
//
// With an upstream proxy the lookup and the checks are the same, and the proxy is
// asked to CONNECT to the checked address.
//
// A [DNSServer] forwards nothing, so a sandbox cannot carry data out in a name.
package resolver
