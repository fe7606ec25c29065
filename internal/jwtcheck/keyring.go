package jwtcheck

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
)

const (
	// refreshAfter is how long a withdrawn key goes on working.
	refreshAfter = time.Minute
	// keyLife is how long keys outlast an issuer that does not answer.
	keyLife = 5 * time.Minute
	// pause is the least time between two loads, whatever tokens arrive.
	pause = 5 * time.Second
)

// keyring holds the keys of one source, and loads them when a token needs that.
type keyring struct {
	source source
	used   time.Time // guarded by the Checker

	mu      sync.Mutex
	state   keyState
	loading chan struct{} // closed when the load under way ends; nil with none
}

type keyState struct {
	keys          []jose.JSONWebKey
	loaded, tried time.Time
	fault         error // of the last load
}

func (s keyState) signed(token *jwt.JSONWebToken) bool {
	header := token.Headers[0]
	return time.Since(s.loaded) < keyLife && slices.ContainsFunc(s.keys, func(key jose.JSONWebKey) bool {
		return (header.KeyID == "" || key.KeyID == header.KeyID) &&
			(key.Algorithm == "" || key.Algorithm == header.Algorithm) && token.Claims(key.Key) == nil
	})
}

func (r *keyring) verify(ctx context.Context, token *jwt.JSONWebToken) error {
	state := r.current()
	good := state.signed(token)
	if good && time.Since(state.loaded) < refreshAfter {
		return nil
	}
	done := r.refresh(ctx)
	if good && state.fault != nil {
		return nil // The issuer is known to be down: waiting would hold up every sandbox.
	}
	if done != nil {
		select {
		case <-done:
		case <-ctx.Done():
			return refuse("gave up waiting for the issuer's keys")
		}
	}
	latest := r.current()
	if !latest.tried.Equal(state.tried) {
		good = latest.signed(token)
	}
	switch {
	case good:
		return nil
	case latest.fault != nil:
		return latest.fault
	}
	return refuse("token not signed by a key of its issuer")
}

func (r *keyring) current() keyState {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.state
}

// refresh joins or starts a load. It returns nil if the last one is too recent.
func (r *keyring) refresh(ctx context.Context) <-chan struct{} {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.loading == nil && time.Since(r.state.tried) >= pause {
		r.loading = make(chan struct{})
		// Others wait for it too, so it does not end with this caller.
		go r.load(context.WithoutCancel(ctx))
	}
	return r.loading
}

func (r *keyring) load(ctx context.Context) {
	keys, err := r.source.keys(ctx)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.state.tried, r.state.fault = time.Now(), err
	if err == nil {
		r.state.keys, r.state.loaded = keys, r.state.tried
	}
	close(r.loading)
	r.loading = nil
}
