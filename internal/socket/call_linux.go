//go:build linux && (amd64 || arm64 || riscv64)

package socket

import (
	"syscall"
	"unsafe"
)

// A non-blocking socket never sleeps in these calls, so they
// can skip the scheduler's preparations for one that might.

func receive(fd uintptr, p []byte, flags int) (int, syscall.Errno) {
	return call(syscall.SYS_RECVFROM, fd, p, flags)
}

func send(fd uintptr, p []byte) (int, syscall.Errno) {
	return call(syscall.SYS_SENDTO, fd, p, syscall.MSG_NOSIGNAL)
}

func call(number, fd uintptr, p []byte, flags int) (int, syscall.Errno) {
	for {
		n, _, errno := syscall.RawSyscall6(number, fd, uintptr(unsafe.Pointer(unsafe.SliceData(p))), uintptr(len(p)), uintptr(flags), 0, 0)
		if errno == 0 {
			return int(n), 0
		}
		if errno != syscall.EINTR {
			return 0, errno
		}
	}
}
