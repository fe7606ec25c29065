package hatch

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"golang.org/x/sys/unix"
)

func TestAnotherUserIsRefusedEvenIfTheFilesAreOpen(t *testing.T) {
	const nobody = 65534
	path := holding(t, t.TempDir(), Serve).path
	check(t, os.Chmod(path, 0o666))
	check(t, os.Chmod(filepath.Dir(path), 0o755))
	address, release, err := shortAddress(path)
	check(t, err)
	defer release()
	for uid, want := range map[int]int{os.Geteuid(): http.StatusOK, nobody: http.StatusForbidden} {
		var conn net.Conn
		dialed := make(chan unix.Errno)
		go func() {
			runtime.LockOSThread() // the thread, with its user, ends with the goroutine
			_, _, errno := unix.RawSyscall(unix.SYS_SETRESUID, ^uintptr(0), uintptr(uid), ^uintptr(0))
			conn, err = net.DialUnix("unix", nil, address)
			dialed <- errno
		}()
		if errno := <-dialed; errno != 0 {
			t.Skipf("cannot become another user: %v", errno)
		}
		check(t, err)
		_, _ = io.WriteString(conn, "GET / HTTP/1.0\r\n\r\n")
		response, err := http.ReadResponse(bufio.NewReader(conn), nil)
		check(t, err)
		if response.StatusCode != want {
			t.Errorf("user %d: got %s", uid, response.Status)
		}
		check(t, conn.Close())
	}
}
