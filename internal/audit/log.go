package audit

import (
	"context"
	"errors"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/postern-proxy/postern/internal/refusal"
)

const (
	// maxBatch bounds what waits behind a slow disk.
	maxBatch = 16384
	// lateWait is how long an entry that nobody waits for may wait for company.
	lateWait = 50 * time.Millisecond
	// commitWait bounds a call's wait for a stuck disk.
	commitWait = 10 * time.Second
	// A sandbox that floods Postern with refused writes must not fill the disk, which would stop everyone's.
	refusalsPerSecond, refusalBurst = 10, 2000
	limitersKept                    = 4096
)

// Log appends to the record. Entries that arrive together share one write and one sync.
type Log struct {
	path    string
	writing sync.Mutex // held by the one flush that is under way

	mu       sync.Mutex
	next     *batch
	omitted  int
	refusals map[string]*rate.Limiter
}

type batch struct {
	entries []timed
	timer   *time.Timer
	urgent  bool
	done    chan struct{}
	err     error // set before done is closed
}

type timed struct {
	Entry
	at time.Time
}

// Open returns the log of a state folder. The file is made with its first entry.
func Open(stateDir string) *Log {
	return &Log{path: filepath.Join(stateDir, FileName), refusals: map[string]*rate.Limiter{}}
}

// Append records an entry soon, without waiting.
func (l *Log) Append(e Entry) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if b := l.open(); len(b.entries) >= maxBatch || !e.fits() || e.Event == Refused && !l.allowRefusal(e.Sandbox) {
		l.omitted++
	} else {
		b.entries = append(b.entries, timed{e, time.Now()})
	}
}

// Commit returns once an entry is on disk. An error is a refusal or ctx's own, and then the call must not be sent.
func (l *Log) Commit(ctx context.Context, e Entry) error {
	if !e.fits() {
		return unavailable("the names of the sandbox and its call are too long for the audit record")
	}
	l.mu.Lock()
	b := l.open()
	if len(b.entries) >= 2*maxBatch {
		l.mu.Unlock()
		return unavailable("the audit record's disk is stuck")
	}
	b.entries = append(b.entries, timed{e, time.Now()})
	b.hurry()
	l.mu.Unlock()

	select {
	case <-b.done:
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(commitWait):
		return unavailable("the audit record's disk is stuck")
	}
	switch {
	case errors.Is(b.err, errDamaged):
		return unavailable(errDamaged.Error())
	case b.err != nil:
		return unavailable("the audit record cannot be written; check the state folder's disk and permissions")
	}
	return nil
}

// Close waits for the entries so far to be written.
func (l *Log) Close() {
	l.mu.Lock()
	b := l.open()
	b.hurry()
	l.mu.Unlock()
	select {
	case <-b.done:
	case <-time.After(commitWait):
	}
}

func unavailable(cause string) error {
	return &refusal.Error{Code: refusal.StoreUnavailable, What: "this call did not run, as it could not be recorded", Key: "state_dir", Cause: cause}
}

func (l *Log) open() *batch {
	if l.next == nil {
		l.next = &batch{done: make(chan struct{}), timer: time.AfterFunc(lateWait, l.flush)}
	}
	return l.next
}

func (b *batch) hurry() {
	if !b.urgent && b.timer.Stop() {
		b.timer.Reset(0)
	}
	b.urgent = true
}

func (l *Log) allowRefusal(sandbox string) bool {
	if l.refusals[sandbox] == nil {
		if len(l.refusals) >= limitersKept {
			clear(l.refusals)
		}
		l.refusals[sandbox] = rate.NewLimiter(refusalsPerSecond, refusalBurst)
	}
	return l.refusals[sandbox].Allow()
}

// flush runs once for each batch, which keeps filling until the one before it is on disk.
func (l *Log) flush() {
	l.writing.Lock()
	defer l.writing.Unlock()
	l.mu.Lock()
	b, omitted := l.next, l.omitted
	l.next, l.omitted = nil, 0
	l.mu.Unlock()
	defer close(b.done)

	lost := len(b.entries) + omitted
	if omitted > 0 {
		b.entries = append(b.entries, timed{Entry{Event: Omitted, Count: omitted}, time.Now()})
	}
	if lost == 0 {
		return
	}
	if b.err = appendTo(l.path, b.entries); b.err != nil {
		l.mu.Lock()
		l.omitted += lost
		l.mu.Unlock()
	}
}
