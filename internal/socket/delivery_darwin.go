package socket

import "golang.org/x/sys/unix"

// unacknowledged reports whether the connection has bytes that its peer has yet to take.
func unacknowledged(fd uintptr) bool {
	n, err := unix.GetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_NWRITE)
	return err == nil && n > 0
}
