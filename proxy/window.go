package proxy

import (
	"bufio"
	"bytes"
	"context"
	"io"

	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/zstd"

	"github.com/postern-proxy/postern/internal/budget"
)

// windowRoom bounds the history that Brotli and Zstandard decoders keep: a few bytes from an origin can ask for 16 MiB.
var windowRoom = budget.Size{Each: 64 << 20, Total: 192 << 20}

// reserver waits until a decoder may have so many bytes.
type reserver func(bytes int) error

// openDecoder returns a reader that holds what decode reserves until it is closed.
func (c *call) openDecoder(ctx context.Context, decode decoder, r io.Reader) (_ io.ReadCloser, err error) {
	w := &windowed{room: &c.proxy.windows, caller: c.grant.Caller().ID()}
	w.ReadCloser, err = decode(r, func(n int) error {
		err := w.room.Await(ctx, windowRoom, w.caller, n)
		if err == nil {
			w.held = n
		}
		return err
	})
	if err != nil {
		w.release()
		return nil, err
	}
	return w, nil
}

type windowed struct {
	io.ReadCloser
	room   *budget.Room
	caller string
	held   int
}

func (w *windowed) Close() error {
	defer w.release()
	return w.ReadCloser.Close()
}

func (w *windowed) release() {
	if w.held > 0 {
		w.room.Give(w.caller, w.held)
		w.held = 0
	}
}

func decodeBrotli(r io.Reader, reserve reserver) (io.ReadCloser, error) {
	src := bufio.NewReader(r)
	head, err := src.Peek(1)
	if err != nil {
		return nil, err
	}
	// RFC 7932, section 9.1. The other codes are for windows of at most 128 KiB.
	bits := 17
	if head[0]&1 == 1 {
		bits += int(head[0] >> 1 & 7)
	}
	if err := reserve(1 << bits); err != nil {
		return nil, err
	}
	return spareBrotli.open(src, bits, func() (resettable, error) { return brotli.NewReader(nil), nil })
}

func decodeZstd(r io.Reader, reserve reserver) (io.ReadCloser, error) {
	const (
		minWindow, maxWindow = 1 << 20, 8 << 20 // the latter is RFC 9659's limit for HTTP
		blocks               = 1 << 20          // what the decoder keeps beside the window
		magic, singleSegment = "\x28\xb5\x2f\xfd", 0x20
	)
	src, window := bufio.NewReader(r), maxWindow
	head, err := src.Peek(6)
	if len(head) == 0 {
		return nil, err
	}
	// RFC 8878, section 3.1.1.1.2. Later frames are held to the window of the first.
	if len(head) == 6 && bytes.HasPrefix(head, []byte(magic)) && head[4]&singleSegment == 0 {
		window = min(max((8+int(head[5]&7))<<(7+min(head[5]>>3, 14)), minWindow), maxWindow)
	}
	if err := reserve(window + blocks); err != nil {
		return nil, err
	}
	return spareZstd.open(src, window, func() (resettable, error) {
		return zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(uint64(window)))
	})
}
