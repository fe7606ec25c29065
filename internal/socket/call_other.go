//go:build !linux || !(amd64 || arm64 || riscv64)

package socket

import (
	"errors"
	"syscall"
)

func receive(fd uintptr, p []byte, flags int) (int, syscall.Errno) {
	return call(func() (int, error) {
		n, _, err := syscall.Recvfrom(int(fd), p, flags)
		return n, err
	})
}

func send(fd uintptr, p []byte) (int, syscall.Errno) {
	return call(func() (int, error) { return syscall.Write(int(fd), p) })
}

func call(once func() (int, error)) (int, syscall.Errno) {
	for {
		n, err := once()
		if err == nil {
			return n, 0
		}
		if errno, ok := errors.AsType[syscall.Errno](err); !ok {
			return 0, syscall.EIO
		} else if errno != syscall.EINTR {
			return 0, errno
		}
	}
}
