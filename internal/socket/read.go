package socket

import (
	"errors"
	"io"
	"sync"
	"syscall"
)

// bulkSize is the size of a read or write that suggests more will follow.
const bulkSize = 8 << 10

type reader struct {
	mu   sync.Mutex
	try  func(fd uintptr) (done bool)
	peek func(fd uintptr)

	into  []byte // for the read in progress, with its results
	n     int
	errno syscall.Errno

	bulk    bool
	hurried bool // a read fails rather than waits
	buffer  *buffer
	ahead   []byte // in buffer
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
		case r.n == 0:
			return 0, c.out.failure.explain(r.errno)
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

// Fill reads from layer, such as the TLS on top of c, until p is full or a read
// would have to wait. It reads nothing unless data has been coming in bulk.
func (c *Conn) Fill(layer io.Reader, p []byte) (n int, err error) {
	if !c.in.hurry(true) {
		return 0, nil
	}
	defer c.in.hurry(false)
	for n < len(p) && err == nil {
		var more int
		more, err = layer.Read(p[n:])
		n += more
	}
	// TLS takes this error for a timeout, and keeps what it has of a record.
	if errors.Is(err, syscall.EAGAIN) {
		err = nil
	}
	return n, err
}

func (r *reader) hurry(wanted bool) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.hurried = wanted && r.bulk
	return r.hurried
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
		return r.hurried
	}
	r.bulk = r.n >= bulkSize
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
