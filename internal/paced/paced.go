// Package paced bounds the reads of a secret that strangers can cause, without keeping the secret or turning anybody away.
package paced

import (
	"context"
	"time"

	"github.com/postern-proxy/postern/internal/batch"
)

const (
	// pause is the least time between two reads, unless somebody vouches for the first.
	pause    = 100 * time.Millisecond
	patience = 30 * time.Second
)

// Reads makes ten reads a second at most, and one more for each Vouch. Those who wait for a read share it.
type Reads[V any] struct {
	shared *batch.Group[struct{}, V]
	turn   chan struct{} // holds a value when a read may start
}

// New returns Reads that call read, which must end with its context.
func New[V any](read func(context.Context) (V, error)) *Reads[V] {
	r := &Reads[V]{turn: make(chan struct{}, 1)}
	nextTurn := time.AfterFunc(0, r.Vouch)
	r.shared = batch.New(patience, func(ctx context.Context, _ struct{}) (V, error) {
		<-r.turn
		nextTurn.Reset(pause)
		return read(ctx)
	})
	return r
}

// Do returns the result of a read that started after Do was called. Others may have it too.
func (r *Reads[V]) Do(ctx context.Context) (V, error) { return r.shared.Do(ctx, struct{}{}) }

// Vouch says that a read served somebody who is no stranger, so the next need not wait.
func (r *Reads[V]) Vouch() {
	select {
	case r.turn <- struct{}{}:
	default:
	}
}
