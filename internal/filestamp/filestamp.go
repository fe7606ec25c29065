// Package filestamp tells whether a file has changed, and whether it is still being written.
package filestamp

import "golang.org/x/sys/unix"

// Stamp differs once a path leads to another file, or that file is written to.
type Stamp struct {
	inode uint64
	size  int64
	// changed, unlike the time of modification, cannot be set back.
	changed unix.Timespec
}

// Of follows symlinks. It returns the zero Stamp unless there is a regular file.
func Of(path string) Stamp {
	var stat unix.Stat_t
	if unix.Stat(path, &stat) != nil || stat.Mode&unix.S_IFMT != unix.S_IFREG {
		return Stamp{}
	}
	return Stamp{stat.Ino, stat.Size, stat.Ctim}
}
