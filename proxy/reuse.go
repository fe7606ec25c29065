package proxy

import (
	"errors"
	"io"
	"net/http"
	"sync"
)

// A resettable decoder can start on another body, which costs less than making a new one.
type resettable interface {
	io.Reader
	Reset(io.Reader) error
}

// spareDecoders keeps decoders of one format apart by their window, so that no call holds more than it reserved.
type spareDecoders struct {
	byWindow sync.Map // of *sync.Pool; a format has a few dozen sizes at most
}

// open starts a spare decoder on src, or else a new one.
func (s *spareDecoders) open(src io.Reader, window int, create func() (resettable, error)) (_ io.ReadCloser, err error) {
	found, ok := s.byWindow.Load(window)
	if !ok {
		found, _ = s.byWindow.LoadOrStore(window, new(sync.Pool))
	}
	pool, _ := found.(*sync.Pool)
	d, ok := pool.Get().(resettable)
	if !ok {
		if d, err = create(); err != nil {
			return nil, err
		}
	}
	if err := d.Reset(src); err != nil {
		return nil, err
	}
	return &lentDecoder{decoder: d, pool: pool}, nil
}

// lentDecoder goes back only after a clean end, so that one origin's bad stream leaves nothing for another's.
type lentDecoder struct {
	decoder resettable
	pool    *sync.Pool
	ended   bool
}

func (l *lentDecoder) Read(p []byte) (int, error) {
	n, err := l.decoder.Read(p)
	l.ended = errors.Is(err, io.EOF)
	return n, err
}

func (l *lentDecoder) Close() error {
	if l.ended {
		_ = l.decoder.Reset(http.NoBody) // lets go of the call
		l.pool.Put(l.decoder)
	}
	*l = lentDecoder{}
	return nil
}
