package refusal

import (
	"cmp"
	"encoding/json"
	"net/http"
	"strconv"
	"strings"
	"time"
)

// Header carries the code. Postern removes it from origins' answers, so a client can trust it.
const Header = "Postern-Refusal"

// Receipt says whether the origin received the request, which tells an agent whether a retry is safe.
type Receipt uint8

// The receipts.
const (
	NotSent Receipt = iota
	MaybeReceived
	Received
)

// Notice is a refusal as a sandbox reads it.
type Notice struct {
	Refusal *Error
	CallID  string
	Host    string
	Receipt Receipt
	// Status replaces the code's own, if it is set.
	Status int
}

// Text is the notice for a person or a model to read.
func (n Notice) Text() string {
	text := n.summary() + "\n"
	if n.Host != "" {
		text += "Host: " + n.Host + "\n"
	}
	text += [...]string{
		NotSent:       "The origin did not receive the request.\n",
		MaybeReceived: "The origin may have received the request.\n",
		Received:      "The origin received the request.\n",
	}[n.Receipt]
	if seconds := n.retrySeconds(); seconds != "" {
		text += "Try again in " + seconds + " s.\n"
	}
	if n.Refusal.Key != "" {
		text += "An operator can change this with the config key " + n.Refusal.Key + ".\n"
	}
	return text + "Call id: " + n.CallID + "\n"
}

// retrySeconds rounds up, so that a client which waits that long is not refused again.
func (n Notice) retrySeconds() string {
	if n.Refusal.RetryAfter <= 0 {
		return ""
	}
	return strconv.FormatInt(int64((n.Refusal.RetryAfter+time.Second-1)/time.Second), 10)
}

func (n Notice) summary() string {
	return string(n.Refusal.Code) + ": Postern refused this call: " + n.Refusal.What + "."
}

func (n Notice) json() []byte {
	body, _ := json.Marshal(struct { // strings always marshal
		Error    string `json:"error"`
		Code     Code   `json:"code"`
		Host     string `json:"host,omitempty"`
		Received string `json:"origin_received"`
		Key      string `json:"config_key,omitempty"`
		CallID   string `json:"call_id"`
	}{n.summary(), n.Refusal.Code, n.Host, [...]string{"no", "maybe", "yes"}[n.Receipt], n.Refusal.Key, n.CallID})
	return append(body, '\n')
}

// Write answers with the notice, as JSON if accept mentions it, and returns the status.
func (n Notice) Write(w http.ResponseWriter, accept string) int {
	code := n.Refusal.Code
	status := cmp.Or(n.Status, code.Status())
	body, kind := []byte(n.Text()), "text/plain; charset=utf-8"
	if strings.Contains(strings.ToLower(accept), "json") {
		body, kind = n.json(), "application/json"
	}
	h := w.Header()
	h.Set(Header, string(code))
	h.Set("Postern-Call-Id", n.CallID)
	h.Set("Proxy-Status", "postern; error="+code.proxyStatus()+`; details="`+string(code)+`"`)
	h.Set("Content-Type", kind)
	h.Set("Content-Length", strconv.Itoa(len(body)))
	h.Set("X-Content-Type-Options", "nosniff")
	h.Set("Cache-Control", "no-store")
	if seconds := n.retrySeconds(); seconds != "" {
		h.Set("Retry-After", seconds)
	}
	if status == http.StatusProxyAuthRequired {
		h.Set("Proxy-Authenticate", `Basic realm="postern"`)
	}
	// wget, pip and urllib show the reason phrase and nothing else.
	if reasoned, ok := w.(interface{ SetReason(string) }); ok {
		reasoned.SetReason(http.StatusText(status) + " (Postern: " + string(code) + ")")
	}
	w.WriteHeader(status)
	_, _ = w.Write(body)
	return status
}

// proxyStatus is the nearest error type of RFC 9209.
func (c Code) proxyStatus() string {
	switch c {
	case AddressNotPublic:
		return "destination_ip_prohibited"
	case ResponseTooLarge:
		return "http_response_body_size"
	case RequestMalformed, RequestTooLarge, HeadersTooLarge, HostMismatch, RateLimited:
		return "http_request_error"
	case DNSFailed:
		return "dns_error"
	case OriginUnreachable:
		return "destination_unavailable"
	case OriginUntrusted:
		return "tls_certificate_error"
	case OriginBrokeOff:
		return "http_response_incomplete"
	case CredentialUnavailable, StoreUnavailable:
		return "proxy_internal_error"
	case DeadlineExceeded:
		return "http_response_timeout"
	default:
		return "http_request_denied"
	}
}
