package hatch

import (
	"net"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// shortAddress names path within an address's 104 bytes, until release is called.
func shortAddress(path string) (address *net.UnixAddr, release func(), err error) {
	dir, err := filepath.Abs(filepath.Dir(path))
	if err != nil {
		return nil, nil, err
	}
	temp, err := os.MkdirTemp("/tmp", "postern-") // $TMPDIR is itself long
	if err != nil {
		return nil, nil, err
	}
	link, release := filepath.Join(temp, "s"), func() { _ = os.RemoveAll(temp) }
	if err := os.Symlink(dir, link); err != nil {
		release()
		return nil, nil, err
	}
	return &net.UnixAddr{Net: "unix", Name: filepath.Join(link, filepath.Base(path))}, release, nil
}

func peerOf(fd int) (peer, error) {
	credentials, err := unix.GetsockoptXucred(fd, unix.SOL_LOCAL, unix.LOCAL_PEERCRED)
	if err != nil {
		return peer{}, err
	}
	return peer{uid: int(credentials.Uid)}, nil
}

// besideUs is always true, as only Linux has the jail.
func (peer) besideUs() bool { return true }
