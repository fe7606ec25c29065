package socket

import (
	"errors"
	"net"
	"syscall"
	"time"
)

const (
	// DeliveryTime is how long a peer has to take the last bytes of a connection that is ending.
	DeliveryTime = 30 * time.Second
	closeWait    = 50 * time.Millisecond
)

// Deliver waits until a close would lose nothing that was written. The kernel goes on sending after
// a close, but drops the rest as soon as the peer says anything, even a ping or a window update.
// It returns early if c is closed, and closes c itself after DeliveryTime.
func (c *Conn) Deliver() {
	const maxPause = 100 * time.Millisecond
	if c.raw == nil {
		return
	}
	defer time.AfterFunc(DeliveryTime, func() { _ = c.Conn.Close() }).Stop()
	_ = c.SetWriteDeadline(time.Time{}) // TLS leaves an expired one behind its close_notify
	_ = c.Uncork()
	for pause := time.Millisecond; c.undelivered(); pause = min(2*pause, maxPause) {
		time.Sleep(pause)
	}
}

// undelivered reports whether the kernel holds bytes for a peer that may still speak.
func (c *Conn) undelivered() (waiting bool) {
	_ = c.raw.Control(func(fd uintptr) {
		if unacknowledged(fd) {
			var one [1]byte
			n, errno := receive(fd, one[:], syscall.MSG_PEEK)
			waiting = n > 0 || errno == syscall.EAGAIN
		}
	})
	return waiting
}

// Close sends what was coalesced, as far as that needs no waiting, and closes the connection.
func (c *Conn) Close() error {
	if c.out.coalescing.Load() {
		c.sendWhatFits()
	}
	err := c.Conn.Close()
	c.in.discard()
	c.out.discard()
	return err
}

func (c *Conn) sendWhatFits() {
	// Whoever holds the lock is either about to finish, or stuck behind a peer that does not read.
	if !c.out.mu.TryLock() {
		defer time.AfterFunc(closeWait, func() { _ = c.Conn.Close() }).Stop()
		c.out.mu.Lock()
	}
	defer c.out.mu.Unlock()
	if c.out.gathered != nil {
		_ = c.raw.Control(func(fd uintptr) { _, _ = send(fd, c.out.gathered[:c.out.size]) })
		c.out.drop()
		c.out.err = net.ErrClosed
	}
}

// CloseWrite ends the sending side.
func (c *Conn) CloseWrite() error {
	if half, ok := c.Conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return errors.ErrUnsupported
}

// SetLinger is net.TCPConn's. With zero, Close resets the connection, and waits for nothing that was coalesced.
func (c *Conn) SetLinger(seconds int) error {
	if seconds == 0 {
		c.out.coalescing.Store(false)
	}
	if tcp, ok := c.Conn.(interface{ SetLinger(int) error }); ok {
		return tcp.SetLinger(seconds)
	}
	return errors.ErrUnsupported
}
