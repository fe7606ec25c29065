package main

import "runtime"

// easeCollector raises the heap's floor until release is called. A proxy's live
// heap is tiny, so the collector would otherwise run every few hundred calls.
// The bytes are never touched and take no memory themselves; unlike a larger
// GOGC, they cost no more as the heap grows.
func easeCollector() (release func()) {
	floor := make([]byte, 8<<20)
	return func() { runtime.KeepAlive(floor) }
}
