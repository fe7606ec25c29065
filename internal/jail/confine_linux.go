package jail

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"unsafe"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

// confine takes every privilege from the calling thread and from what it starts.
func confine(unixSockets bool) error {
	for capability := uintptr(0); ; capability++ {
		if err := unix.Prctl(unix.PR_CAPBSET_DROP, capability, 0, 0, 0); errors.Is(err, unix.EINVAL) {
			break // past the kernel's last
		} else if err != nil {
			return fmt.Errorf("dropping capabilities: %w", err)
		}
	}
	var none [2]unix.CapUserData
	return errors.Join(
		os.NewSyscallError("capset", unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &none[0])),
		os.NewSyscallError("no_new_privs", unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)),
		os.NewSyscallError("landlock", closeHostSockets()),
		os.NewSyscallError("seccomp", filterCalls(unixSockets || ClosesAllSockets())),
	)
}

// ClosesAllSockets reports whether the kernel can keep a jail from every unix
// socket of the host while it has its own. If not, it gets none but connected pairs.
func ClosesAllSockets() bool {
	const firstWithSockets = 9
	version, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, 0, 0, unix.LANDLOCK_CREATE_RULESET_VERSION)
	return errno == 0 && version >= firstWithSockets
}

// closeHostSockets leaves only those unix sockets reachable that were made inside the jail.
func closeHostSockets() error {
	if !ClosesAllSockets() {
		return nil
	}
	handled := unix.LandlockRulesetAttr{Handled_access_fs: unix.LANDLOCK_ACCESS_FS_RESOLVE_UNIX | unix.LANDLOCK_ACCESS_FS_REFER}
	ruleset, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, uintptr(unsafe.Pointer(&handled)), unsafe.Sizeof(handled), 0)
	if errno != 0 {
		return errno
	}
	defer unix.Close(int(ruleset))
	root, err := unix.Open("/", unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(root)
	// Any ruleset forbids moving files between folders unless it says otherwise.
	moves := unix.LandlockPathBeneathAttr{Allowed_access: unix.LANDLOCK_ACCESS_FS_REFER, Parent_fd: int32(root)}
	if _, _, errno := unix.Syscall6(unix.SYS_LANDLOCK_ADD_RULE, ruleset, unix.LANDLOCK_RULE_PATH_BENEATH, uintptr(unsafe.Pointer(&moves)), 0, 0, 0); errno != 0 {
		return errno
	}
	if _, _, errno := unix.Syscall(unix.SYS_LANDLOCK_RESTRICT_SELF, ruleset, 0, 0); errno != 0 {
		return errno
	}
	return nil
}

// auditArch lists the processors that the filter is right for: little-endian, with no socketcall.
var auditArch = map[string]uint32{"amd64": unix.AUDIT_ARCH_X86_64, "arm64": unix.AUDIT_ARCH_AARCH64, "riscv64": unix.AUDIT_ARCH_RISCV64}

// Supported says why this system can have no jail, if that is known without trying.
func Supported() error {
	if auditArch[runtime.GOARCH] == 0 {
		return fmt.Errorf("the jail needs amd64, arm64 or riscv64, not %s: use `postern serve`", runtime.GOARCH)
	}
	return nil
}

// callFilter refuses the system calls that reach past namespaces.
func callFilter(unixSockets bool) []bpf.Instruction {
	const (
		number, arch, firstArg, secondArg = 0, 4, 16, 24 // offsets in seccomp_data
		x32Calls                          = 0x40000000
	)
	load := func(offset uint32) bpf.Instruction { return bpf.LoadAbsolute{Off: offset, Size: 4} }
	fail := func(errno unix.Errno) bpf.Instruction {
		return bpf.RetConstant{Val: unix.SECCOMP_RET_ERRNO | uint32(errno)}
	}
	allow := bpf.RetConstant{Val: unix.SECCOMP_RET_ALLOW}
	program := []bpf.Instruction{
		// Another ABI has other numbers for the same calls.
		load(arch), bpf.JumpIf{Cond: bpf.JumpEqual, Val: auditArch[runtime.GOARCH], SkipTrue: 1}, bpf.RetConstant{Val: unix.SECCOMP_RET_KILL_PROCESS},
		load(number), bpf.JumpIf{Cond: bpf.JumpLessThan, Val: x32Calls, SkipTrue: 1}, fail(unix.ENOSYS),
	}
	anyOf := func(then bpf.Instruction, values ...uint32) (tests []bpf.Instruction) {
		for _, value := range values {
			tests = append(tests, bpf.JumpIf{Cond: bpf.JumpEqual, Val: value, SkipFalse: 1}, then)
		}
		return tests
	}
	byArgument := func(call, argument uint32, tests []bpf.Instruction, otherwise bpf.Instruction) {
		program = append(program, bpf.JumpIf{Cond: bpf.JumpEqual, Val: call, SkipFalse: uint8(len(tests) + 2)}, load(argument))
		program = append(append(program, tests...), otherwise)
	}
	// A ring would open sockets unfiltered. Keyrings are shared with the user's session.
	program = append(program, anyOf(fail(unix.ENOSYS), unix.SYS_IO_URING_SETUP, unix.SYS_IO_URING_ENTER, unix.SYS_IO_URING_REGISTER,
		unix.SYS_KEYCTL, unix.SYS_ADD_KEY, unix.SYS_REQUEST_KEY)...)
	families := []uint32{unix.AF_INET, unix.AF_INET6, unix.AF_NETLINK}
	if unixSockets {
		families = append(families, unix.AF_UNIX)
	} else {
		// A connected pair reaches nothing else, unless it is for datagrams, which can name any path.
		kind := bpf.ALUOpConstant{Op: bpf.ALUOpAnd, Val: ^uint32(unix.SOCK_CLOEXEC | unix.SOCK_NONBLOCK)}
		byArgument(unix.SYS_SOCKETPAIR, secondArg, append([]bpf.Instruction{kind}, anyOf(allow, unix.SOCK_STREAM, unix.SOCK_SEQPACKET)...), fail(unix.EAFNOSUPPORT))
	}
	// Other families, such as AF_VSOCK, are not held by a network namespace.
	byArgument(unix.SYS_SOCKET, firstArg, anyOf(allow, families...), fail(unix.EAFNOSUPPORT))
	// These type into the terminal, for the user's shell to read.
	byArgument(unix.SYS_IOCTL, secondArg, anyOf(fail(unix.EPERM), unix.TIOCSTI, unix.TIOCLINUX), allow)
	return append(program, allow)
}

func filterCalls(unixSockets bool) error {
	raw, err := bpf.Assemble(callFilter(unixSockets))
	if err != nil {
		return err
	}
	filter := make([]unix.SockFilter, len(raw))
	for i, r := range raw {
		filter[i] = unix.SockFilter{Code: r.Op, Jt: r.Jt, Jf: r.Jf, K: r.K}
	}
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	if _, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, uintptr(unsafe.Pointer(&program))); errno != 0 {
		return errno
	}
	return nil
}
