package vaultcreds

import (
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"

	"github.com/postern-proxy/postern/internal/scrub"
	"github.com/postern-proxy/postern/rules"
)

// Scrubber masks a credential in a stream. End it with Finish or Abort.
type Scrubber = scrub.Writer

// Framing tells a Scrubber which bytes are payload.
type Framing = scrub.Framing

// The framings.
const (
	Bytes     = scrub.Bytes     // all payload
	GRPC      = scrub.GRPC      // length-prefixed messages; a compressed one is refused
	WebSocket = scrub.WebSocket // frames from a server; a masked or extended one is refused
)

// secret is the result of one read. The calls that the read served share it.
type secret struct {
	value   string
	version int
	masker  *scrub.Secret
}

func newSecret(value string, version int) *secret {
	return &secret{value: value, version: version, masker: scrub.New([]byte(value))}
}

// Credential is one call's credential. It cannot be printed or marshalled.
// Once dropped, like the zero Credential, it attaches nothing and lets nothing through.
type Credential struct {
	spec    *rules.Credential
	version int
	end     func()                 // ends the lease; nil for a stored secret
	secret  atomic.Pointer[secret] // opaque to fmt, even inside another value
}

// Attach sets the credential's header, replacing any value it had.
func (c *Credential) Attach(h http.Header) {
	s := c.secret.Load()
	if s == nil {
		return
	}
	if user := c.spec.BasicUser; user != "" {
		h[c.spec.Header] = []string{"Basic " + base64.StdEncoding.EncodeToString([]byte(user+":"+s.value))}
		return
	}
	h[c.spec.Header] = []string{c.spec.Prefix + s.value + c.spec.Suffix}
}

// Version returns the secret's version in a KV 2 engine, and otherwise 0.
func (c *Credential) Version() int { return c.version }

// Mask returns text with the secret replaced by as many asterisks as it took
// bytes, whether it is plain, in base64, percent-escaped or JSON-escaped.
func (c *Credential) Mask(text string) string {
	if s := c.secret.Load(); s != nil {
		return s.masker.Mask(text)
	}
	return strings.Repeat("*", len(text))
}

// MaskHeader masks the secret in h's names and values, in place.
func (c *Credential) MaskHeader(h http.Header) {
	if s := c.secret.Load(); s != nil {
		s.masker.MaskHeader(h)
		return
	}
	clear(h)
}

// Scrub returns a Scrubber that writes to dst, which should flush on each write.
// The Scrubber may write from a timer's goroutine, but never concurrently, and
// never after Finish or Abort has returned.
func (c *Credential) Scrub(dst io.Writer, framing Framing) *Scrubber {
	if s := c.secret.Load(); s != nil {
		return s.masker.NewWriter(dst, framing)
	}
	return &Scrubber{}
}

// Drop lets go of the secret, and has its lease revoked without waiting for that.
// A Scrubber that is already running keeps working.
func (c *Credential) Drop() {
	c.secret.Store(nil)
	if c.end != nil {
		c.end()
	}
}

// Format prints a placeholder, whatever the verb.
func (*Credential) Format(f fmt.State, _ rune) { _, _ = io.WriteString(f, "[credential]") }

// MarshalText always fails.
func (*Credential) MarshalText() ([]byte, error) {
	return nil, errors.New("a credential cannot be marshalled")
}
