package admin

import (
	"crypto/rand"
	"crypto/sha256"
	"slices"
	"sync"
	"time"

	"github.com/postern-proxy/postern/internal/approval"
)

const (
	maxTokens = 4096
	// maxTokensEach keeps one person from pushing the others out.
	maxTokensEach = 16
)

// tokens are secrets that each stand for a person, for a time.
type tokens struct {
	lifetime time.Duration

	mu     sync.Mutex
	issued []token // oldest first
}

type token struct {
	// A comparison of hashes tells nothing by its timing.
	hash    [sha256.Size]byte
	person  approval.Person
	expires time.Time
}

func (t *tokens) issue(p approval.Person) string {
	t.mu.Lock()
	defer t.mu.Unlock()
	var theirs []int
	for i, old := range t.issued {
		if old.person == p {
			theirs = append(theirs, i)
		}
	}
	if len(theirs) >= maxTokensEach {
		t.issued = slices.Delete(t.issued, theirs[0], theirs[0]+1)
	} else if len(t.issued) >= maxTokens {
		t.issued = slices.Delete(t.issued, 0, 1)
	}
	secret := rand.Text()
	// Round drops the monotonic clock, which stands still while a laptop sleeps.
	t.issued = append(t.issued, token{sha256.Sum256([]byte(secret)), p, time.Now().Add(t.lifetime).Round(0)})
	return secret
}

func (t *tokens) holder(secret string) (approval.Person, bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if i := t.index(secret); i >= 0 {
		return t.issued[i].person, true
	}
	return approval.Person{}, false
}

// spend is holder for the last time.
func (t *tokens) spend(secret string) (approval.Person, bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	i := t.index(secret)
	if i < 0 {
		return approval.Person{}, false
	}
	person := t.issued[i].person
	t.issued = slices.Delete(t.issued, i, i+1)
	return person, true
}

func (t *tokens) index(secret string) int {
	hash := sha256.Sum256([]byte(secret))
	return slices.IndexFunc(t.issued, func(issued token) bool { return issued.hash == hash && time.Now().Before(issued.expires) })
}
