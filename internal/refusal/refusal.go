// Package refusal is the vocabulary in which Postern says no.
//
// An Error keeps the text for the sandbox apart from the cause for the
// operator, and wraps no other error: a library's error can quote a path, an
// internal address or an origin's bytes, and none of those may be shown or logged.
package refusal

import (
	"errors"
	"net/http"
	"time"
)

// Code names a kind of refusal. Clients and alerts match on it.
type Code string

// The codes, grouped by status.
const (
	HostNotAllowed        Code = "host_not_allowed"
	RequestNotAllowed     Code = "request_not_allowed"
	PlainHTTPNotAllowed   Code = "plain_http_not_allowed"
	AddressNotPublic      Code = "address_not_public"
	PlaceholderNotAllowed Code = "placeholder_not_allowed"
	RedirectNotAllowed    Code = "redirect_not_allowed"
	TooManyRedirects      Code = "too_many_redirects"
	ResponseTooLarge      Code = "response_too_large"
	ApprovalRequired      Code = "approval_required"
	ApprovalDenied        Code = "approval_denied"
	TargetChanged         Code = "target_changed"
	PolicyChanged         Code = "policy_changed"

	RequestMalformed Code = "request_malformed"
	SandboxUnknown   Code = "sandbox_unknown"
	RequestTooLarge  Code = "request_too_large"
	HostMismatch     Code = "host_mismatch"
	RateLimited      Code = "rate_limited"
	HeadersTooLarge  Code = "headers_too_large"

	DNSFailed             Code = "dns_failed"
	OriginUnreachable     Code = "origin_unreachable"
	OriginUntrusted       Code = "origin_untrusted"
	OriginBrokeOff        Code = "origin_broke_off"
	CredentialUnavailable Code = "credential_unavailable"
	StoreUnavailable      Code = "store_unavailable"
	ShuttingDown          Code = "shutting_down"
	DeadlineExceeded      Code = "deadline_exceeded"

	// These are given in a tool result.
	ToolNotAllowed   Code = "tool_not_allowed"
	HandleInvalid    Code = "handle_invalid"
	SchemaStale      Code = "schema_stale"
	ArgumentsInvalid Code = "arguments_invalid"
)

// Status is the HTTP status that carries the code.
func (c Code) Status() int {
	switch c {
	case RequestMalformed:
		return http.StatusBadRequest
	case SandboxUnknown:
		return http.StatusProxyAuthRequired
	case RequestTooLarge:
		return http.StatusRequestEntityTooLarge
	case HostMismatch:
		return http.StatusMisdirectedRequest
	case RateLimited:
		return http.StatusTooManyRequests
	case HeadersTooLarge:
		return http.StatusRequestHeaderFieldsTooLarge
	case DNSFailed, OriginUnreachable, OriginUntrusted, OriginBrokeOff:
		return http.StatusBadGateway
	case CredentialUnavailable, StoreUnavailable, ShuttingDown:
		return http.StatusServiceUnavailable
	case DeadlineExceeded:
		return http.StatusGatewayTimeout
	default:
		return http.StatusForbidden
	}
}

// Error is one refusal.
type Error struct {
	Code Code
	// What tells the sandbox what was refused. It never holds an internal address or cause.
	What string
	// Key is the config key that an operator would change, if there is one.
	Key string
	// Cause is for the log: a fixed phrase, never text from a sandbox, an origin or Vault.
	Cause string
	// RedirectTo is the canonical host that a refused redirect named, for the log.
	RedirectTo string
	// Approval is the id under which the call waits for a person.
	Approval string
	// RetryAfter is how long to wait before the same call may be allowed, if that is known.
	RetryAfter time.Duration
}

func (e *Error) Error() string { return string(e.Code) + ": " + e.What }

// CodeOf returns err's code, or "" if err is not a refusal.
func CodeOf(err error) Code {
	if e, ok := errors.AsType[*Error](err); ok {
		return e.Code
	}
	return ""
}
