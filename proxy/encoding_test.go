package proxy

import (
	"bytes"
	"compress/flate"
	"compress/zlib"
	"errors"
	"io"
	"testing"
)

func decodeAll(encoding string, body []byte) (string, error) {
	decoded, err := decoders[encoding](bytes.NewReader(body), func(int) error { return nil })
	if errors.Is(err, io.EOF) {
		return "", nil
	} else if err != nil {
		return "", err
	}
	text, err := io.ReadAll(decoded)
	return string(text), errors.Join(err, decoded.Close())
}

func TestDeflateIsReadWithOrWithoutItsWrapperButNotCutShort(t *testing.T) {
	const text = "an answer, an answer"
	var wrapped, bare bytes.Buffer
	bareWriter, _ := flate.NewWriter(&bare, flate.DefaultCompression)
	for body, w := range map[*bytes.Buffer]io.WriteCloser{&wrapped: zlib.NewWriter(&wrapped), &bare: bareWriter} {
		_, _ = io.WriteString(w, text)
		_ = w.Close()
		if got, err := decodeAll("deflate", body.Bytes()); got != text || err != nil {
			t.Errorf("%x: got %q, %v", body, got, err)
		}
		for end := 1; end < body.Len(); end++ {
			if _, err := decodeAll("deflate", body.Bytes()[:end]); err == nil {
				t.Errorf("%x passes for a whole body", body.Bytes()[:end])
			}
		}
	}
}

func TestAnEmptyBodyIsEmptyInEveryEncoding(t *testing.T) {
	for encoding, decode := range decoders {
		if decode == nil {
			continue
		}
		if got, err := decodeAll(encoding, nil); got != "" || err != nil {
			t.Errorf("%s: got %q, %v", encoding, got, err)
		}
	}
}
