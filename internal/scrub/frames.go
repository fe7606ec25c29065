package scrub

import (
	"encoding/binary"
	"math"

	"github.com/postern-proxy/postern/internal/refusal"
)

// Framing says which bytes of a stream are payload. Only those are searched and masked.
type Framing uint8

// The framings.
const (
	Bytes     Framing = iota // all payload
	GRPC                     // length-prefixed messages
	WebSocket                // frames from a server
)

// frame is the rest of the frame being read.
type frame struct {
	left    uint64 // payload bytes to come
	control bool   // a WebSocket control frame, which may interrupt a message
	final   bool   // it ends its message
	closing bool   // nothing follows it
}

// framer follows the frame headers of a stream.
type framer struct {
	framing Framing
	header  [10]byte
	have    int
	frame   frame
}

// headerByte takes one byte of a header. Once that is complete, f.frame describes its payload.
func (f *framer) headerByte(c byte) (complete bool, err error) {
	f.header[f.have] = c
	f.have++
	parse := parseWebSocket
	if f.framing == GRPC {
		parse = parseGRPC
	}
	if f.frame, complete, err = parse(f.header[:f.have]); complete {
		f.have = 0
	}
	return complete, err
}

func parseGRPC(h []byte) (f frame, complete bool, err error) {
	const webTrailers = 0x80 // gRPC-Web sends its trailers as a message with this flag
	if h[0]&^webTrailers != 0 {
		return f, false, unreadable("the origin sent a compressed grpc message")
	}
	if len(h) < 5 {
		return f, false, nil
	}
	return frame{left: uint64(binary.BigEndian.Uint32(h[1:])), final: true}, true, nil
}

// parseWebSocket reads a frame header as RFC 6455, section 5.2 lays it out.
func parseWebSocket(h []byte) (f frame, complete bool, err error) {
	const fin, reserved, control, opcode, opClose, masked = 0x80, 0x70, 0x08, 0x0f, 0x08, 0x80
	switch {
	case h[0]&reserved != 0:
		return f, false, unreadable("the origin sent a websocket frame that uses an extension")
	case len(h) < 2:
		return f, false, nil
	case h[1]&masked != 0:
		return f, false, unreadable("the origin sent a masked websocket frame")
	}
	var length uint64
	switch {
	case h[1] < 126:
		length = uint64(h[1])
	case h[1] == 126 && len(h) == 4:
		length = uint64(binary.BigEndian.Uint16(h[2:]))
	case h[1] == 127 && len(h) == 10:
		length = binary.BigEndian.Uint64(h[2:])
	default:
		return f, false, nil
	}
	if length > math.MaxInt64 {
		return f, false, unreadable("the origin sent a websocket frame with an invalid length")
	}
	return frame{left: length, control: h[0]&control != 0, final: h[0]&fin != 0, closing: h[0]&opcode == opClose}, true, nil
}

func unreadable(cause string) error {
	return &refusal.Error{Code: refusal.OriginBrokeOff, What: "the answer cannot be checked for the credential", Cause: cause}
}
