//go:build linux

package run

import (
	"errors"
	"fmt"
	"net"
	"os"
	"runtime"
	"strings"
	"testing"
	"time"
	"unsafe"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/postern-proxy/postern/internal/jail"
	"github.com/postern-proxy/postern/test/rig"
)

// TestMain lets the test binary be the jailed command, for calls that a shell cannot make.
func TestMain(m *testing.M) {
	if len(os.Args) > 1 && os.Args[1] == "probe" {
		for _, target := range os.Args[2:] {
			if probe(target) == nil {
				fmt.Println(target)
			}
		}
		_ = os.Stdout.Close()
		return
	}
	if len(os.Args) > 1 && os.Args[1] == "old-kernel" {
		panic(execWithoutLandlock(os.Args[2:]))
	}
	m.Run()
}

// execWithoutLandlock runs a program as if on a kernel that has no Landlock.
func execWithoutLandlock(args []string) error {
	runtime.LockOSThread()
	filter := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS},
		{Code: unix.BPF_JMP | unix.BPF_JEQ, K: unix.SYS_LANDLOCK_CREATE_RULESET, Jf: 1},
		{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ERRNO | uint32(unix.ENOSYS)},
		{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ALLOW},
	}
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return err
	}
	if _, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, uintptr(unsafe.Pointer(&program))); errno != 0 {
		return errno
	}
	return unix.Exec(args[0], args, os.Environ())
}

const greeting = "from the test's listener"

func greet(listener net.Listener) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		_, _ = conn.Write([]byte(greeting))
		_ = conn.Close()
	}
}

// probe returns nil if a system call is let through, or if NETWORK=ADDRESS answers with the greeting.
func probe(target string) error {
	switch target {
	case "socketpair":
		_, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
		return err
	case "datagram-pair":
		_, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_DGRAM, 0)
		return err
	case "vsock":
		_, err := unix.Socket(unix.AF_VSOCK, unix.SOCK_STREAM, 0)
		return err
	case "io_uring":
		return filtered(unix.SYS_IO_URING_SETUP, 0, unix.ENOSYS)
	case "keyctl":
		return filtered(unix.SYS_KEYCTL, 0, unix.ENOSYS)
	case "TIOCSTI":
		return filtered(unix.SYS_IOCTL, unix.TIOCSTI, unix.EPERM)
	case "TIOCLINUX":
		return filtered(unix.SYS_IOCTL, unix.TIOCLINUX, unix.EPERM)
	case "TCGETS":
		return filtered(unix.SYS_IOCTL, unix.TCGETS, unix.EPERM)
	}
	target, own := strings.CutPrefix(target, "own-")
	network, address, _ := strings.Cut(target, "=")
	if own {
		listener, err := net.Listen(network, address)
		if err != nil {
			return err
		}
		go greet(listener)
	}
	conn, err := net.DialTimeout(network, address, rig.Patience)
	if err != nil {
		return err
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(rig.Patience))
	_, _ = conn.Write([]byte("GET / HTTP/1.0\r\n\r\n"))
	reply := make([]byte, 100)
	if n, _ := conn.Read(reply); string(reply[:n]) != greeting {
		return errors.New("no greeting")
	}
	return nil
}

// filtered makes a call with a bad first argument, which does nothing, and tells the filter's error from the kernel's.
func filtered(call, second uintptr, refusal unix.Errno) error {
	if _, _, errno := unix.Syscall(call, ^uintptr(0), second, 0); errno == refusal {
		return errno
	}
	return nil
}

func probeCommand(t *testing.T, targets ...string) string {
	self, err := os.Executable()
	rig.Check(t, err)
	return self + " probe " + strings.Join(targets, " ")
}

func TestOnlyTheCommandsOwnSocketsAnswer(t *testing.T) {
	eachUser(t, func(t *testing.T, s *site) {
		t.Chdir(s.dir) // socket paths are short
		s.host(`mkdir -p /run/service`)
		lo, err := netlink.LinkByName("lo")
		rig.Check(t, err)
		rig.Check(t, netlink.AddrReplace(lo, &netlink.Addr{IPNet: netlink.NewIPNet(net.IPv4(10, 9, 8, 7))}))
		listen := func(targets ...string) {
			for _, target := range targets {
				network, address, _ := strings.Cut(target, "=")
				listener, err := net.Listen(network, address)
				rig.Check(t, err)
				t.Cleanup(func() { _ = listener.Close() })
				go greet(listener)
				rig.Check(t, probe(target))
			}
		}
		early := []string{"tcp=127.0.0.1:7001", "tcp=10.9.8.7:7002", "unix=@abstract", "unix=/run/service/s", "unix=" + s.dir + "/s"}
		late := []string{"unix=/run/service/late"}
		if jail.ClosesAllSockets() {
			late = append(late, "unix=late")
		}
		own := []string{"own-tcp=127.0.0.1:80", "own-unix=mine", "own-unix=@mine", "socketpair"}
		listen(early...)
		job := s.start("test -S s && echo uncovered; pause; "+probeCommand(t, append(append(early, late...), own...)...), "--unix-sockets").paused()
		listen(late...)
		job.resume().want(0, strings.Join(own, "\n")+"\n")
	})
}

func TestAnOldKernelGivesNoUnixSocketsUnlessAsked(t *testing.T) {
	eachUser(t, func(t *testing.T, s *site) {
		t.Chdir(s.dir)
		self, err := os.Executable()
		rig.Check(t, err)
		start := func(flag string) *job {
			script := "echo paused; read _; " + probeCommand(t, "unix=late", "datagram-pair", "socketpair", "own-tcp=127.0.0.1:80") + "; exit 3"
			return s.launch(s.command(self, "old-kernel", s.binary, "run", flag, "sh", "-c", script)).paused()
		}
		closed, open := start("--"), start("--unix-sockets")
		listener, err := net.Listen("unix", "late")
		rig.Check(t, err)
		defer listener.Close()
		go greet(listener)
		closed.resume().want(3, "socketpair\nown-tcp=127.0.0.1:80\n", "add --unix-sockets")
		open.resume().want(3, "unix=late\ndatagram-pair\nsocketpair\nown-tcp=127.0.0.1:80\n", "warning: with --unix-sockets")
	})
}

func TestCallsThatReachPastNamespacesAreRefused(t *testing.T) {
	eachUser(t, func(t *testing.T, s *site) {
		s.start(probeCommand(t, "vsock", "io_uring", "keyctl", "TIOCSTI", "TIOCLINUX", "TCGETS")).want(0, "TCGETS\n")
	})
}
