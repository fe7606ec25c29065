package proxy

import (
	"context"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/rules"
)

// refusalGrace is how long a client has to take its refusal once the call's time is up.
const refusalGrace = time.Second

// watch ends a call that runs past its timeout, sits idle or is cut, wherever it is blocked.
type watch struct {
	limits  rules.Limits
	began   time.Time
	moved   atomic.Int64 // when bytes last moved, as time since began
	expired atomic.Pointer[refusal.Error]
	cancel  context.CancelFunc
	derived bool // the context is the watch's own, not the request's
	// abandon, if set, ends the waits of a call that also waits before start or without it.
	abandon context.CancelCauseFunc

	mu     sync.Mutex
	timer  *time.Timer
	client http.ResponseWriter // nil once the call is over, when HTTP/2's may no longer be touched
}

func (w *watch) start(c *call) context.Context {
	w.mu.Lock()
	defer w.mu.Unlock()
	ctx := c.r.Context()
	if engine, ok := c.w.(interface {
		CancelOf(context.Context) context.CancelFunc
	}); ok {
		w.cancel = engine.CancelOf(ctx)
	}
	if w.derived = w.cancel == nil; w.derived {
		ctx, w.cancel = context.WithCancel(ctx)
	}
	w.limits, w.began, w.client = c.grant.Limits(), time.Now(), c.w
	w.timer = time.AfterFunc(w.due(), w.check)
	if w.expired.Load() != nil {
		w.cancel()
	}
	return ctx
}

// touch notes that bytes moved.
func (w *watch) touch() {
	if w.limits.Idle > 0 {
		w.moved.Store(int64(time.Since(w.began)))
	}
}

// due is when the nearer limit is reached, as time since began.
func (w *watch) due() time.Duration {
	if w.limits.Idle == 0 {
		return w.limits.Timeout
	}
	return min(w.limits.Timeout, time.Duration(w.moved.Load())+w.limits.Idle)
}

func (w *watch) check() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.client == nil {
		return
	}
	due := w.due()
	if left := due - time.Since(w.began); left > 0 {
		w.timer.Reset(left)
		return
	}
	what, key := "the call took longer than "+w.limits.Timeout.String(), "routes[].limits.timeout"
	if due < w.limits.Timeout {
		what, key = "no data moved for "+w.limits.Idle.String(), "routes[].limits.idle"
	}
	w.end(&refusal.Error{Code: refusal.DeadlineExceeded, What: what, Key: key})
}

// cut ends the call from outside, unless it is over.
func (w *watch) cut(why *refusal.Error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.client != nil {
		w.end(why)
	}
}

// end needs the lock held. The first reason stands.
func (w *watch) end(why *refusal.Error) {
	if !w.expired.CompareAndSwap(nil, why) {
		return
	}
	if w.abandon != nil {
		w.abandon(why)
	}
	if w.cancel != nil {
		w.cancel()
	}
	client := http.NewResponseController(w.client)
	_ = client.SetReadDeadline(time.Now())
	_ = client.SetWriteDeadline(time.Now().Add(refusalGrace))
}

func (w *watch) stop() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.client = nil
	w.timer.Stop()
	if w.derived {
		w.cancel()
	}
}
