package proxy

import (
	"bytes"
	"compress/gzip"
	"io"
	"strings"
	"testing"

	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/zstd"
)

func TestDecoderCarriesNothingOverFromAnEarlierBody(t *testing.T) {
	for name, newEncoder := range map[string]func(io.Writer) io.WriteCloser{
		"gzip": func(w io.Writer) io.WriteCloser { return gzip.NewWriter(w) },
		"br":   func(w io.Writer) io.WriteCloser { return brotli.NewWriter(w) },
		"zstd": func(w io.Writer) io.WriteCloser { encoder, _ := zstd.NewWriter(w); return encoder },
	} {
		for _, text := range []string{strings.Repeat("first ", 9000), "second", strings.Repeat("third ", 50)} {
			var body bytes.Buffer
			encoder := newEncoder(&body)
			_, _ = io.WriteString(encoder, text)
			_ = encoder.Close()
			for _, missing := range []int{0, 2, 0} {
				decoded, err := decoders[name](bytes.NewReader(body.Bytes()[:body.Len()-missing]), func(int) error { return nil })
				if err != nil {
					t.Fatal(name, err)
				}
				got, err := io.ReadAll(decoded)
				_ = decoded.Close()
				if whole := err == nil && string(got) == text; whole != (missing == 0) {
					t.Errorf("%s, %d bytes missing: got %.20q, %v", name, missing, got, err)
				}
			}
		}
	}
}
