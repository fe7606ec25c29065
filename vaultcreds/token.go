package vaultcreds

import (
	"context"
	"errors"
	"net/http"
	"time"
)

// token is a Vault token. Vault revokes a token's leases when the token ends,
// so one that has been replaced is kept alive until its last holder lets go.
type token struct {
	value    string
	released chan struct{} // closed once there is no holder

	// Guarded by session.mu.
	holders  int       // requests, leases, and the session while the token is current
	expires  time.Time // zero if never, or not known
	lookedUp bool      // so its policy allows that
	dead     bool
}

// term is how long Vault lets a token live from some moment on.
type term struct {
	ttl       time.Duration // zero if for ever, or not known
	renewable bool
	from      time.Time
}

func (t term) end() time.Time {
	if t.ttl == 0 {
		return time.Time{}
	}
	return t.from.Add(t.ttl)
}

// due leaves two thirds of the term for retries, and for the calls whose leases hang on the token.
func (t term) due() <-chan time.Time {
	if t.ttl == 0 {
		return nil
	}
	return time.After(time.Until(t.from.Add(t.ttl / 3)))
}

func (t *token) usable() bool { return !t.dead && (t.expires.IsZero() || time.Now().Before(t.expires)) }

// tend looks after a token until it has no holder or the session closes. It revokes only a token that Postern made.
func (s *session) tend(t *token, granted term) {
	if s.method == nil {
		granted = s.discover(t)
	} else {
		_, _ = s.lookUp(s.ctx, t) // lets isDead tell a dead token from one that may not look itself up
	}
	s.keepAlive(t, granted)
	s.await(t, nil)
	if s.method != nil {
		ctx, cancel := context.WithTimeout(s.ctx, vaultTimeout)
		defer cancel()
		// If this fails, the token still expires.
		_, _ = s.vault.send(ctx, t.value, request{op: opRevoke, method: http.MethodPut, path: "auth/token/revoke-self"})
	}
}

// discover asks for the term of a token that Postern was given, until Vault answers.
func (s *session) discover(t *token) term {
	for failures := 0; ; failures++ {
		found, err := s.lookUp(s.ctx, t)
		if err == nil {
			s.setExpiry(t, found)
			return found
		}
		if _, denied := errors.AsType[*denial](err); denied || !s.await(t, time.After(backOff(failures))) {
			return term{}
		}
	}
}

// keepAlive renews the token, and has it replaced as soon as a renewal falls short of a whole term.
func (s *session) keepAlive(t *token, now term) {
	whole := now.ttl
	for next, failures := now.due(), 0; s.await(t, next); {
		renewed, err := s.renew(t, now)
		if err == nil {
			now = renewed
			s.setExpiry(t, now)
		}
		if err != nil || now.ttl < whole {
			s.replace(t)
		}
		switch {
		case time.Now().After(now.end()):
			return
		case err != nil:
			next, failures = time.After(min(backOff(failures), whole/3)), failures+1
		default:
			next, failures = now.due(), 0
		}
	}
}

// await returns false if the token is released or the session closes first.
func (s *session) await(t *token, moment <-chan time.Time) bool {
	select {
	case <-moment:
		return true
	case <-t.released:
		return false
	case <-s.closing:
		return false
	}
}

var errNotRenewable = errors.New("the token is not renewable")

func (s *session) renew(t *token, now term) (term, error) {
	if !now.renewable {
		return term{}, errNotRenewable
	}
	// A Vault that hangs must leave time for a login.
	ctx, cancel := context.WithTimeout(s.ctx, min(loginTimeout, now.ttl/3))
	defer cancel()
	sent := time.Now()
	answer, err := s.vault.send(ctx, t.value, request{op: opRenew, method: http.MethodPut, path: "auth/token/renew-self"})
	if err != nil {
		return term{}, err
	}
	if answer.Auth.TTL <= 0 {
		return term{}, errNotRenewable
	}
	return answer.Auth.term(sent), nil
}

func (s *session) lookUp(ctx context.Context, t *token) (term, error) {
	ctx, cancel := context.WithTimeout(ctx, vaultTimeout)
	defer cancel()
	var self struct {
		TTL       seconds
		Renewable bool
	}
	sent := time.Now()
	if _, err := s.vault.send(ctx, t.value, request{op: opLookup, method: http.MethodGet, path: "auth/token/lookup-self", data: &self}); err != nil {
		return term{}, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	t.lookedUp = true
	return term{self.TTL.duration(), self.Renewable, sent}, nil
}

// isDead finds out whether a denial was about the token, and not about the path.
func (s *session) isDead(ctx context.Context, t *token) (bool, error) {
	_, err := s.lookUp(ctx, t)
	denied, ok := errors.AsType[*denial](err)
	s.mu.Lock()
	defer s.mu.Unlock()
	t.dead = t.dead || ok && (denied.invalidToken || t.lookedUp)
	return t.dead, nil
}

func (s *session) setExpiry(t *token, now term) {
	s.mu.Lock()
	defer s.mu.Unlock()
	t.expires = now.end()
}
