// Package signed signs and checks single requests: an HMAC over method, target,
// body digest, time and nonce. The control API and the explicit port share the scheme, and never a key.
package signed

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// Scheme starts the value of an Authorization or Proxy-Authorization header.
const Scheme = "Postern-HMAC"

// Key is a shared secret. Its text is the HMAC's key, with no decoding.
type Key string

// For derives the key of one registration. The result says nothing of k, and no request's message looks like this one.
func (k Key) For(id string) Key { return Key("psk_" + k.mac("postern-sandbox-key-v1\n"+id)) }

func (k Key) mac(message string) string {
	h := hmac.New(sha256.New, []byte(k))
	h.Write([]byte(message))
	return hex.EncodeToString(h.Sum(nil))
}

// Signature is a header's claim, which nothing has checked but its form.
type Signature struct {
	// Sandbox names the signer on the explicit port. It is empty for the control API.
	Sandbox                  string
	time, nonce, digest, mac string
}

var form = regexp.MustCompile(`^(?i:` + Scheme + `) (?:sandbox=([\w.-]{1,128}), ?)?` +
	`time=(\d{1,15}), ?nonce=([\w-]{16,64}), ?digest=([0-9a-f]{64}), ?signature=([0-9a-f]{64})$`)

// Parse reads a header's value.
func Parse(header string) (Signature, error) {
	m := form.FindStringSubmatch(header)
	if m == nil {
		return Signature{}, errForm
	}
	return Signature{m[1], m[2], m[3], m[4], m[5]}, nil
}

// Sign returns the signature of a request that is sent at a time. The target is as in the request line.
func Sign(key Key, method, target string, body []byte, at time.Time) Signature {
	s := Signature{time: strconv.FormatInt(at.UnixMilli(), 10), nonce: rand.Text(), digest: digestOf(body)}
	s.mac = key.mac(s.message(method, target))
	return s
}

// String is the header's value.
func (s Signature) String() string {
	signer := ""
	if s.Sandbox != "" {
		signer = "sandbox=" + s.Sandbox + ", "
	}
	return fmt.Sprintf("%s %stime=%s, nonce=%s, digest=%s, signature=%s", Scheme, signer, s.time, s.nonce, s.digest, s.mac)
}

func (s Signature) message(method, target string) string {
	return strings.Join([]string{"postern-v1", method, target, s.digest, s.time, s.nonce}, "\n")
}

func (s Signature) at() time.Time {
	milliseconds, _ := strconv.ParseInt(s.time, 10, 64)
	return time.UnixMilli(milliseconds)
}

func digestOf(body []byte) string {
	sum := sha256.Sum256(body)
	return hex.EncodeToString(sum[:])
}
