package proxy

import (
	"io"
	"sync"

	"github.com/postern-proxy/postern/internal/budget"
)

type (
	buffer     [32 << 10]byte
	bulkBuffer [128 << 10]byte
)

var (
	buffers     = sync.Pool{New: func() any { return new(buffer) }}
	bulkBuffers = budget.Pool[bulkBuffer]{Limit: 128} // a stalled reader keeps its buffer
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
		b.bulk = bulkBuffers.Get()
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
	bulkBuffers.Put(b.bulk)
}
