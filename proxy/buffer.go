package proxy

import (
	"io"
	"sync"
)

type (
	buffer     [32 << 10]byte
	bulkBuffer [128 << 10]byte
)

var (
	buffers     = sync.Pool{New: func() any { return new(buffer) }}
	bulkBuffers = sync.Pool{New: func() any { return new(bulkBuffer) }}
)

// streamBuffer is small for a stream that trickles, and large while data comes as fast as it is taken.
type streamBuffer struct {
	small  *buffer
	bulk   *bulkBuffer
	filled int // by the latest read
}

func newStreamBuffer() streamBuffer {
	small, _ := buffers.Get().(*buffer)
	return streamBuffer{small: small}
}

// read returns the next piece, which lasts until the next read.
func (b *streamBuffer) read(src io.Reader) (piece []byte, err error) {
	piece = b.small[:]
	switch {
	case b.bulk == nil && b.filled > len(piece)/2:
		b.bulk, _ = bulkBuffers.Get().(*bulkBuffer)
	case b.bulk != nil && b.filled < len(piece)/8:
		bulkBuffers.Put(b.bulk)
		b.bulk = nil
	}
	if b.bulk != nil {
		piece = b.bulk[:]
	}
	b.filled, err = src.Read(piece)
	return piece[:b.filled], err
}

func (b *streamBuffer) release() {
	buffers.Put(b.small)
	if b.bulk != nil {
		bulkBuffers.Put(b.bulk)
	}
}
