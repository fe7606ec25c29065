//go:build !linux

package socket

func (*Conn) stopPacing() {}
