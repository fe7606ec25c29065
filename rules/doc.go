// Package rules turns a config file into an immutable Policy, and a Policy and
// a call into a Grant. It opens no socket.
//
// A Grant covers one route and one call, and nothing outside this package can
// make one. The packages that dial and that read secrets ask for a Grant, so a
// refused call costs no lookup and no Vault read. End a Grant when its call is
// over.
//
// To decide a live request, identify its source with [Policy.Identify], reduce
// it to one canonical target with [NewCall], and pass that to [Policy.Decide].
// Errors on that path are a [*Refusal].
package rules

import "github.com/postern-proxy/postern/internal/refusal"

// Refusal is the error that Postern's packages return for a call they refuse.
type Refusal = refusal.Error
