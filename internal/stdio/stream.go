package stdio

import (
	"bytes"
	"context"
	"sync"

	"github.com/postern-proxy/postern/internal/mcp"
)

// A stream holds events for one reader. Adding to it never blocks, so a slow call holds up no other.
type stream struct {
	changed chan struct{}

	mu     sync.Mutex
	events bytes.Buffer
	err    error // for the reader, after the events
}

func newStream() *stream { return &stream{changed: make(chan struct{}, 1)} }

// add is false if the stream has ended, or more than backlog bytes are still unread.
func (s *stream) add(m *mcp.Message, backlog int64) bool {
	defer s.wake()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err != nil || int64(s.events.Len()) > backlog {
		return false
	}
	s.events.Write(mcp.Event{Name: "message", Data: m.Append(nil)}.Append(s.events.AvailableBuffer()))
	return true
}

func (s *stream) end(err error) {
	defer s.wake()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err == nil {
		s.err = err
	}
}

func (s *stream) wake() {
	select {
	case s.changed <- struct{}{}:
	default:
	}
}

// await returns nil once there is something to read.
func (s *stream) await(ctx context.Context) error {
	for {
		s.mu.Lock()
		unread, err := s.events.Len(), s.err
		s.mu.Unlock()
		if unread > 0 {
			return nil
		}
		if err != nil {
			return err
		}
		select {
		case <-s.changed:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// A body is a stream as a response's body.
type body struct {
	ctx    context.Context
	cancel context.CancelFunc
	*stream
}

func (b body) Read(p []byte) (int, error) {
	if err := b.await(b.ctx); err != nil {
		return 0, err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.events.Read(p)
}

func (b body) Close() error {
	b.cancel()
	return nil
}
