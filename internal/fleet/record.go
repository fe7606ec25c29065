package fleet

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"net/netip"
	"regexp"
	"time"

	"github.com/postern-proxy/postern/internal/signed"
	"github.com/postern-proxy/postern/rules"
)

// Proof is how a sandbox is recognised.
type Proof string

// The proofs.
const (
	BySource Proof = "source"
	ByToken  Proof = "token"
	ByKey    Proof = "key"
)

const (
	defaultLifetime = time.Hour
	maxLifetime     = 30 * 24 * time.Hour
	maxRecord       = 16 << 10
	tokenPrefix     = "pst_"
)

// A name is safe in a URL's path or userinfo, a header and a terminal.
var nameForm = regexp.MustCompile(`^[A-Za-z0-9][\w.-]{0,127}$`)

// Request asks for a sandbox.
type Request struct {
	rules.Registration
	Proof  Proof      `json:"proof"`
	Source netip.Addr `json:"source,omitzero"`
	// Lifetime is in seconds. Without it, a sandbox lasts an hour.
	Lifetime *int64 `json:"lifetime_seconds,omitempty"`
}

// Sandbox is a registration as its platform sees it. It holds no secret.
type Sandbox struct {
	rules.Registration
	// ID is never used again, as a name may be.
	ID      string     `json:"id"`
	Proof   Proof      `json:"proof"`
	Source  netip.Addr `json:"source,omitzero"`
	Expires time.Time  `json:"expires"`
}

// Added is the one answer that holds a sandbox's secret.
type Added struct {
	Sandbox
	Token string     `json:"token,omitempty"`
	Key   signed.Key `json:"key,omitempty"`
}

// record is what the store holds under a sandbox's name.
type record struct {
	Sandbox
	TokenDigest string `json:"token_digest,omitempty"`
	// Pending holds the name, and no more, while the source is being claimed.
	Pending bool `json:"pending,omitempty"`
}

func (q Request) sandbox(policy *rules.Policy) (Sandbox, error) {
	s := Sandbox{Registration: q.Registration, ID: rand.Text(), Proof: q.Proof, Source: q.Source.Unmap()}
	lifetime := defaultLifetime
	if q.Lifetime != nil {
		if *q.Lifetime < 1 || *q.Lifetime > int64(maxLifetime/time.Second) {
			return s, errors.New("a lifetime is from one second to 30 days")
		}
		lifetime = time.Duration(*q.Lifetime) * time.Second
	}
	s.Expires = time.Now().Add(lifetime).UTC().Truncate(time.Millisecond)
	switch {
	case !nameForm.MatchString(q.Name):
		return s, errors.New("a name is 1 to 128 letters, digits, dots, dashes and underscores, and starts with a letter or digit")
	case q.Proof != BySource && q.Proof != ByToken && q.Proof != ByKey:
		return s, errors.New("proof is one of source, token and key")
	case (q.Proof == BySource) != q.Source.IsValid():
		return s, errors.New("a source address goes with the proof source, and with no other")
	case s.Source.IsUnspecified() || s.Source.IsMulticast() || q.Source.Zone() != "":
		return s, errors.New("a source is the address of one machine, with no zone")
	case q.Proof == ByKey && policy.Settings().Admin.ControlKeys == nil:
		return s, errors.New("a sandbox's key is derived from admin.control_keys, and the config has none")
	case len(record{Sandbox: s}.encode()) > maxRecord:
		return s, errors.New("a registration is at most 16 KiB")
	}
	return s, policy.CheckRegistration(q.Registration, s.Source)
}

func (r record) encode() []byte {
	value, _ := json.Marshal(r) // none of its types can fail
	return value
}

// decode reports whether value is a record. One that is not gives nobody a way out.
func decode(value []byte) (r record, ok bool) {
	err := json.Unmarshal(value, &r)
	return r, err == nil && r.ID != ""
}

// digestOf needs no salt or stretching, as a token is random. Nor does the time of a lookup by it tell anything of a token.
func digestOf(token string) string {
	sum := sha256.Sum256([]byte(token))
	return hex.EncodeToString(sum[:])
}
