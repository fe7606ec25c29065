// Package fdlimit divides the process's open-file limit, so that no use of sockets can starve another.
package fdlimit

import "syscall"

// Serving is how many descriptors sandboxes' connections and their calls may hold together.
func Serving() int { return limit() * 8 / 10 }

// Pooled is how many idle connections to origins may be kept. What is left is for lookups, Vault and files.
func Pooled() int { return limit() / 10 }

func limit() int {
	files := syscall.Rlimit{Cur: 1024} // the customary limit, should the call fail
	_ = syscall.Getrlimit(syscall.RLIMIT_NOFILE, &files)
	return int(min(files.Cur, 1<<24))
}
