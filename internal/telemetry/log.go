package telemetry

import (
	"bytes"
	"io"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// Lines gather for batchWait or until there are batchSize bytes, which spares most calls a write.
	batchWait = 100 * time.Millisecond
	batchSize = 64 << 10
	// backlogSize is how much may wait for a stuck writer before lines are dropped.
	backlogSize = 4 << 20
	closeWait   = 2 * time.Second
)

var lines = sync.Pool{New: func() any { return new([]byte) }}

// Log writes lines from a goroutine of its own, so that a stuck writer never holds up a call.
type Log struct {
	format  Format
	dropped atomic.Uint64
	wake    chan struct{}
	done    chan struct{}

	mu      sync.Mutex
	pending []byte
	timer   *time.Timer
	closed  bool
}

// NewLog starts a log. Close it to write the last lines.
func NewLog(w io.Writer, format Format) *Log {
	l := &Log{format: format, wake: make(chan struct{}, 1), done: make(chan struct{})}
	l.timer = time.AfterFunc(batchWait, l.signal)
	go l.drain(w)
	return l
}

// Observe adds a record's line.
func (l *Log) Observe(r *Record) {
	// Every call takes the lock, so the line is made outside it.
	line, _ := lines.Get().(*[]byte)
	defer lines.Put(line)
	*line = l.format((*line)[:0], r)

	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed || len(l.pending) >= backlogSize {
		l.dropped.Add(1)
		return
	}
	if len(l.pending) == 0 {
		l.timer.Reset(batchWait)
	}
	if l.pending = append(l.pending, *line...); len(l.pending) >= batchSize {
		l.signal()
	}
}

// Dropped counts the lines that were lost to a stuck or failing writer.
func (l *Log) Dropped() uint64 { return l.dropped.Load() }

// Close waits briefly for the last lines to be written.
func (l *Log) Close() {
	l.mu.Lock()
	l.closed = true
	l.timer.Stop()
	l.mu.Unlock()
	l.signal()
	select {
	case <-l.done:
	case <-time.After(closeWait):
	}
}

func (l *Log) signal() {
	select {
	case l.wake <- struct{}{}:
	default:
	}
}

func (l *Log) drain(w io.Writer) {
	defer close(l.done)
	var batch []byte
	for torn, closed := false, false; !closed; {
		<-l.wake
		l.mu.Lock()
		batch, l.pending, closed = l.pending, batch[:0], l.closed
		l.mu.Unlock()
		if len(batch) == 0 {
			continue
		}
		if torn { // end the line that a full disk cut short, so that it spoils no other
			_, err := io.WriteString(w, "\n")
			torn = err != nil
		}
		n, _ := w.Write(batch)
		if n > 0 {
			torn = batch[n-1] != '\n'
		}
		l.dropped.Add(uint64(bytes.Count(batch[n:], []byte("\n"))))
	}
}
