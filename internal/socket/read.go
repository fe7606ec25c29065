package socket

import (
	"io"
	"sync"
	"syscall"
)

// bulkRead is the size of a read that suggests more is waiting.
const bulkRead = 8 << 10

type reader struct {
	mu   sync.Mutex
	try  func(fd uintptr) (done bool)
	peek func(fd uintptr)

	into  []byte // for the read in progress, with its results
	n     int
	errno syscall.Errno

	bulk   bool
	buffer *buffer
	ahead  []byte // in buffer
}

func (c *Conn) Read(p []byte) (int, error) {
	if c.raw == nil || len(p) == 0 {
		return c.Conn.Read(p)
	}
	r := &c.in
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.ahead) == 0 {
		r.into = p
		err := c.raw.Read(r.try)
		r.into = nil
		switch {
		case err != nil:
			return 0, err
		case r.errno != 0:
			return 0, opError("read", r.errno)
		case r.n == 0:
			return 0, io.EOF
		case r.buffer == nil:
			return r.n, nil
		}
	}
	n := copy(p, r.ahead)
	if r.ahead = r.ahead[n:]; len(r.ahead) == 0 {
		r.drop()
	}
	return n, nil
}

// Buffered is how many bytes can be read with no system call.
func (c *Conn) Buffered() int {
	c.in.mu.Lock()
	defer c.in.mu.Unlock()
	return len(c.in.ahead)
}

func (r *reader) receive(fd uintptr) (done bool) {
	into := r.into
	if r.bulk {
		if r.buffer = buffers.Get(); r.buffer != nil {
			into = r.buffer[:]
		}
	}
	if r.n, r.errno = receive(fd, into, 0); r.buffer != nil && r.n > 0 {
		r.ahead = into[:r.n]
	} else {
		r.drop()
	}
	if r.errno == syscall.EAGAIN {
		return false
	}
	r.bulk = r.n >= bulkRead
	return true
}

func (r *reader) look(fd uintptr) {
	var one [1]byte
	_, r.errno = receive(fd, one[:], syscall.MSG_PEEK)
}

// discard drops what was read ahead. The connection must be closed, or a waiting read would hold the lock.
func (r *reader) discard() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.drop()
}

func (r *reader) drop() {
	buffers.Put(r.buffer)
	r.buffer, r.ahead = nil, nil
}
