//go:build !linux

package filestamp

// BeingWritten reports whether a process is known to have the file open for writing, which only Linux tells.
func BeingWritten(string) bool { return false }
