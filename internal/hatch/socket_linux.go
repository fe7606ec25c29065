package hatch

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// shortAddress names path within an address's 108 bytes, until release is called.
func shortAddress(path string) (address *net.UnixAddr, release func(), err error) {
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return nil, nil, err
	}
	name := fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), filepath.Base(path))
	return &net.UnixAddr{Net: "unix", Name: name}, func() { _ = dir.Close() }, nil
}

func peerOf(fd int) (peer, error) {
	credentials, err := unix.GetsockoptUcred(fd, unix.SOL_SOCKET, unix.SO_PEERCRED)
	if err != nil {
		return peer{}, err
	}
	return peer{uid: int(credentials.Uid), pid: int(credentials.Pid)}, nil
}

// besideUs reports whether p is in this process's PID namespace. A jailed command has the
// owner's user id, and with --unix-sockets on an older kernel it can reach another state folder.
func (p peer) besideUs() bool {
	ours, err := namespaceDepth("self")
	theirs, theirErr := namespaceDepth(strconv.Itoa(p.pid)) // 0, which has no file, for one that is out of sight
	return err == nil && theirErr == nil && ours == theirs
}

// namespaceDepth reads the status file, which unlike ns/pid is open for a binary that has capabilities.
func namespaceDepth(pid string) (int, error) {
	status, err := os.ReadFile(filepath.Join("/proc", pid, "status"))
	_, rest, _ := strings.Cut(string(status), "\nNSpid:")
	ids, _, _ := strings.Cut(rest, "\n")
	return len(strings.Fields(ids)), err
}
