package socket

import "golang.org/x/sys/unix"

// unacknowledged reports whether a live connection has bytes that its peer has yet to take.
func unacknowledged(fd uintptr) bool {
	info, err := unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO)
	return err == nil && info.State != unix.BPF_TCP_CLOSE && (info.Unacked > 0 || info.Notsent_bytes > 0)
}
