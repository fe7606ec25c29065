package vaultcreds

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/postern-proxy/postern/internal/batch"
	"github.com/postern-proxy/postern/rules"
)

const (
	minBackOff = 100 * time.Millisecond
	maxBackOff = 10 * time.Second
	// farewell is how long closing waits for Postern's own tokens to be revoked.
	farewell = 500 * time.Millisecond
)

var errClosed = unavailable("", "postern is shutting down")

// backOff doubles with each failure, and varies so that processes fall out of step.
func backOff(failures int) time.Duration {
	pause := min(minBackOff<<min(failures, 10), maxBackOff)
	return pause - rand.N(pause/4)
}

// session sends requests to Vault under a token that it keeps valid.
type session struct {
	vault   *vault
	method  *loginMethod // nil if the token is given
	given   func() (string, error)
	deaths  *batch.Group[*token, bool]
	ctx     context.Context // the life of background work
	stop    context.CancelFunc
	tending sync.WaitGroup
	closing chan struct{} // ends even tokens that are held: their end revokes the leases that nothing else could

	mu       sync.Mutex
	current  *token
	closed   bool
	attempt  chan struct{} // closed when the login under way ends; nil if there is none
	loginErr error         // of the last attempt
	streak   int           // attempts in quick succession
	notUntil time.Time     // of the next attempt
}

func newSession(v *vault, auth rules.VaultAuth) *session {
	s := &session{vault: v, method: newLoginMethod(auth), given: givenToken(auth), closing: make(chan struct{})}
	s.ctx, s.stop = context.WithCancel(context.Background())
	s.deaths = batch.New(vaultTimeout, s.isDead)
	return s
}

// do sends a request. An error is a refusal.
func (s *session) do(ctx context.Context, req request) (reply, error) {
	answer, t, err := s.doHolding(ctx, req)
	s.release(t)
	return answer, err
}

// doHolding is do for a caller that will release the token, even after an error.
// It sends twice only if Vault turned away a dead token, and so did nothing the first time.
func (s *session) doHolding(ctx context.Context, req request) (reply, *token, error) {
	for retried := false; ; retried = true {
		t, err := s.hold(ctx)
		if err != nil {
			return reply{}, nil, err
		}
		answer, err := s.vault.send(ctx, t.value, req)
		denied, ok := errors.AsType[*denial](err)
		if !ok {
			return answer, t, err
		}
		if retried || !s.hasSuccessor(ctx, t) {
			return reply{}, t, denied.error
		}
		s.release(t)
	}
}

// hasSuccessor reports whether t was denied for being dead, and another token can be had.
func (s *session) hasSuccessor(ctx context.Context, t *token) bool {
	if s.method == nil {
		if value, err := s.given(); err != nil || value == t.value {
			return false
		}
	}
	dead, _ := s.deaths.Do(ctx, t) // in doubt, the denial stands
	return dead
}

// hold returns a token, which lasts until it is released or reaches its maximum TTL.
func (s *session) hold(ctx context.Context) (*token, error) {
	if s.method == nil {
		return s.holdGiven()
	}
	for {
		t, attempt, err := s.holdOrLogIn()
		if attempt == nil {
			return t, err
		}
		select {
		case <-attempt:
		case <-ctx.Done():
			return nil, vaultTooSlow()
		}
	}
}

func (s *session) holdGiven() (*token, error) {
	value, err := s.given()
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil, errClosed
	}
	if s.current == nil || s.current.value != value {
		s.adopt(value, term{})
	}
	s.current.holders++
	return s.current, nil
}

// holdOrLogIn returns one of a token, a login to wait for, and an error.
func (s *session) holdOrLogIn() (*token, <-chan struct{}, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.closed:
		return nil, nil, errClosed
	case s.current != nil && s.current.usable():
		s.current.holders++
		return s.current, nil, nil
	case s.loginErr != nil && time.Now().Before(s.notUntil):
		return nil, nil, s.loginErr
	}
	s.beginLogin()
	return nil, s.attempt, nil
}

// replace starts a login while t still works, unless t has been replaced already.
func (s *session) replace(t *token) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.method == nil || s.current != t {
		return
	}
	if s.loginErr == nil && !t.dead {
		s.streak, s.notUntil = 0, time.Time{} // it served its time
	}
	s.beginLogin()
}

// beginLogin needs mu. Logins that succeed back off too, in case their tokens die at once.
func (s *session) beginLogin() {
	if s.attempt != nil {
		return
	}
	pause := time.Until(s.notUntil)
	if s.loginErr == nil && pause < -maxBackOff {
		s.streak = 0
	}
	s.attempt = make(chan struct{})
	go s.logIn(pause)
}

func (s *session) logIn(pause time.Duration) {
	select {
	case <-time.After(pause):
	case <-s.ctx.Done():
	}
	value, granted, err := s.method.logIn(s.ctx, s.vault)
	s.mu.Lock()
	defer s.mu.Unlock()
	if err == nil && !s.closed {
		s.adopt(value, granted)
	}
	close(s.attempt)
	s.attempt, s.loginErr, s.notUntil = nil, err, time.Now().Add(backOff(s.streak))
	s.streak++
}

// adopt needs mu.
func (s *session) adopt(value string, granted term) {
	t := &token{value: value, released: make(chan struct{}), holders: 1, expires: granted.end()}
	s.current.letGo()
	s.current = t
	s.tending.Go(func() { s.tend(t, granted) })
}

func (s *session) release(t *token) {
	s.mu.Lock()
	defer s.mu.Unlock()
	t.letGo()
}

// letGo needs session.mu.
func (t *token) letGo() {
	if t == nil {
		return
	}
	if t.holders--; t.holders == 0 {
		close(t.released)
	}
}

// stayReady gets a token, and notices a new or lost one, though no call comes.
func (s *session) stayReady() {
	for {
		t, _ := s.hold(s.ctx) // calls report the error
		s.release(t)
		select {
		case <-time.After(maxBackOff):
		case <-s.ctx.Done():
			return
		}
	}
}

func (s *session) secondsLeft() float64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch t := s.current; {
	case t == nil || !t.usable() || t.expires.IsZero() && !t.lookedUp:
		return 0
	case t.expires.IsZero():
		return math.Inf(1)
	default:
		return time.Until(t.expires).Seconds()
	}
}

func (s *session) close() {
	s.mu.Lock()
	if !s.closed {
		close(s.closing)
	}
	s.current.letGo()
	s.current, s.closed = nil, true
	s.mu.Unlock()
	if s.method != nil {
		waitAtMost(&s.tending, farewell)
	}
	s.stop()
	s.vault.transport.CloseIdleConnections()
}

func waitAtMost(group *sync.WaitGroup, limit time.Duration) {
	done := make(chan struct{})
	go func() {
		group.Wait()
		close(done)
	}()
	select {
	case <-done:
	case <-time.After(limit):
	}
}
