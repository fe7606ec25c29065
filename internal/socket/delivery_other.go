//go:build !linux && !darwin

package socket

func unacknowledged(uintptr) bool { return false }
