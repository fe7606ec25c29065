package socket

import (
	"cmp"
	"io"
	"sync"
	"syscall"
)

// failure remembers why a connection broke. The kernel tells only the first call that asks, be
// that a write, and from then on a read finds what looks like the peer's clean end.
type failure struct {
	mu    sync.Mutex // held across a send, so that a read cannot overtake the news
	errno syscall.Errno
}

// note needs the lock held. EPIPE is no news to a reader: it follows a clean end, or an error already noted.
func (f *failure) note(errno syscall.Errno) {
	if f.errno == 0 && errno != syscall.EAGAIN && errno != syscall.EPIPE {
		f.errno = errno
	}
}

// explain returns the error of a read that got no bytes.
func (f *failure) explain(errno syscall.Errno) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.note(errno)
	if errno = cmp.Or(errno, f.errno); errno == 0 {
		return io.EOF
	}
	return opError("read", errno)
}
