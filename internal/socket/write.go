package socket

import (
	"errors"
	"net"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"
)

// smallWrites is how much Coalesce gathers before the writer sends it itself.
const smallWrites = 64 << 10

type writer struct {
	mu  sync.Mutex
	try func(fd uintptr) (done bool)

	rest    []byte // of the write in progress
	errno   syscall.Errno
	failure failure

	coalescing atomic.Bool
	corked     bool
	sentBulk   bool
	gathered   *buffer
	size       int
	err        error // nothing may overtake gathered bytes, or follow lost ones
}

// Cork gathers writes until Uncork, so that several TLS records leave together.
func (c *Conn) Cork() {
	c.out.mu.Lock()
	defer c.out.mu.Unlock()
	c.out.corked = true
}

// Uncork sends what was gathered.
func (c *Conn) Uncork() error {
	c.out.mu.Lock()
	defer c.out.mu.Unlock()
	c.out.corked = false
	return c.flush()
}

// Coalesce makes every small write wait until the goroutines that are ready to
// run have had their turn, so that the frames of many HTTP/2 streams leave
// together. An error then shows on a later write.
func (c *Conn) Coalesce() { c.out.coalescing.Store(true) }

func (c *Conn) Write(p []byte) (int, error) {
	if c.raw == nil {
		return c.Conn.Write(p)
	}
	w := &c.out
	w.mu.Lock()
	defer w.mu.Unlock()
	room := 0
	if w.corked {
		room = bufferSize
	} else if w.coalescing.Load() {
		room = smallWrites
	}
	if w.err != nil || w.size+len(p) > room {
		if err := c.flush(); err != nil {
			return 0, err
		}
	}
	if len(p) >= room {
		return c.sendAll(p)
	}
	if w.gathered == nil {
		if w.gathered = buffers.Get(); w.gathered == nil {
			return c.sendAll(p)
		}
		if !w.corked {
			go c.flushSoon()
		}
	}
	w.size += copy(w.gathered[w.size:], p)
	return len(p), nil
}

func (c *Conn) flushSoon() {
	runtime.Gosched()
	c.out.mu.Lock()
	defer c.out.mu.Unlock()
	// A deadline belongs to a write that is waiting its turn, or to a close.
	if err := c.flush(); err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
		_ = c.Conn.Close() // there may be no later write, so the reader must find out
	}
}

func (c *Conn) flush() error {
	w := &c.out
	if w.gathered == nil {
		return w.err
	}
	var sent int
	if sent, w.err = c.sendAll(w.gathered[:w.size]); w.err != nil && errors.Is(w.err, os.ErrDeadlineExceeded) {
		w.size = copy(w.gathered[:], w.gathered[sent:w.size]) // they were reported written, so Deliver owes them
	} else {
		w.drop()
	}
	return w.err
}

func (c *Conn) sendAll(p []byte) (int, error) {
	w := &c.out
	if len(p) >= bulkSize && !w.sentBulk {
		w.sentBulk = true
		c.stopPacing()
	}
	w.rest, w.errno = p, 0
	err := c.raw.Write(w.try)
	if err == nil && w.errno != 0 {
		err = opError("write", w.errno)
	}
	sent := len(p) - len(w.rest)
	w.rest = nil
	return sent, err
}

func (w *writer) send(fd uintptr) (done bool) {
	w.failure.mu.Lock()
	defer w.failure.mu.Unlock()
	for w.errno = 0; len(w.rest) > 0 && w.errno == 0; {
		var n int
		n, w.errno = send(fd, w.rest)
		w.rest = w.rest[n:]
	}
	w.failure.note(w.errno)
	return w.errno != syscall.EAGAIN
}

// discard drops what was gathered. The connection must be closed, or a waiting write would hold the lock.
func (w *writer) discard() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.drop()
	w.err = net.ErrClosed
}

func (w *writer) drop() {
	buffers.Put(w.gathered)
	w.gathered, w.size = nil, 0
}
