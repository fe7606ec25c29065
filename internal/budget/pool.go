// Package budget bounds the memory that many calls hold together.
package budget

import (
	"sync"
	"sync/atomic"
)

// Pool lends a limited number of buffers. It is for those that only add speed, so that a borrower can do without.
type Pool[T any] struct {
	Limit int64

	lent atomic.Int64
	free sync.Pool
}

// Get returns nil if all are lent.
func (p *Pool[T]) Get() *T {
	if p.lent.Add(1) > p.Limit {
		p.lent.Add(-1)
		return nil
	}
	if buffer, ok := p.free.Get().(*T); ok {
		return buffer
	}
	return new(T)
}

// Put takes back what Get returned, be that nil.
func (p *Pool[T]) Put(buffer *T) {
	if buffer != nil {
		p.free.Put(buffer)
		p.lent.Add(-1)
	}
}
