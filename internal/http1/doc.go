// Package http1 speaks HTTP/1.1 to sandboxes and to origins on the caller's
// goroutine, with net/http's ReadRequest and ReadResponse as its only parsers.
//
// Framing is never copied from a header: it is written afresh for the body that
// is really sent. A connection is reused only after a message that ended
// exactly where its framing said.
//
// A net.Conn that wraps another should have a NetConn method, as tls.Conn has.
// Resets, half-closes and the check of a pooled connection need the socket.
package http1

import "time"

const (
	maxRequestHead  = 64 << 10
	maxResponseHead = 256 << 10
	maxInterim      = 16 // 1xx answers to one request

	// readBufferSize also bounds trailers: net/http wants them whole in the buffer.
	readBufferSize = 4 << 10
	// writeBufferSize is one TLS record.
	writeBufferSize = 16 << 10

	headTimeout     = 10 * time.Second // from a request's first byte
	idleTimeout     = 5 * time.Minute
	finishTimeout   = 30 * time.Second // for what a handler left unsent
	watchDelay      = 100 * time.Millisecond
	continueTimeout = time.Second

	lingerTime  = 3 * time.Second
	lingerBytes = 256 << 20
)
