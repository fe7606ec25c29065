package certs

import (
	"context"
	"errors"
	"io/fs"

	"github.com/caddyserver/certmagic"
)

// scratchStorage keeps a leaf's key off the disk while certmagic obtains it.
// One goroutine uses it for one leaf, so it has nothing to lock.
type scratchStorage map[string][]byte

func (scratchStorage) Lock(context.Context, string) error   { return nil }
func (scratchStorage) Unlock(context.Context, string) error { return nil }

func (s scratchStorage) Store(_ context.Context, key string, value []byte) error {
	s[key] = value
	return nil
}

func (s scratchStorage) Load(_ context.Context, key string) ([]byte, error) {
	value, ok := s[key]
	if !ok {
		return nil, fs.ErrNotExist
	}
	return value, nil
}

func (s scratchStorage) Delete(_ context.Context, key string) error {
	delete(s, key)
	return nil
}

func (s scratchStorage) Exists(_ context.Context, key string) bool {
	_, ok := s[key]
	return ok
}

func (scratchStorage) List(context.Context, string, bool) ([]string, error) {
	return nil, errors.ErrUnsupported
}

func (scratchStorage) Stat(context.Context, string) (certmagic.KeyInfo, error) {
	return certmagic.KeyInfo{}, errors.ErrUnsupported
}
