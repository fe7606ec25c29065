package scrub

import (
	"bytes"
	"encoding/base64"
	"io"
	"math/rand/v2"
	"net/http"
	"testing"
)

const prose = "The gate in the wall was small, and the road below it ran down to the river past 12 mills.\n"

func BenchmarkSmallCall(b *testing.B) {
	body := bytes.Repeat([]byte(prose), 12)[:1024]
	h := http.Header{
		"Content-Type": {"application/json; charset=utf-8"}, "Content-Length": {"1024"}, "Server": {"nginx"},
		"Date": {"Sat, 02 Jan 2027 12:00:00 GMT"}, "Etag": {`W/"5f3a9c1e7b2d4068a1c3e5f7092b4d6f8a0c2e41"`}, "Vary": {"Accept"},
	}
	b.ReportAllocs()
	for b.Loop() {
		s := New([]byte(key))
		s.MaskHeader(h)
		if err := s.NewWriter(io.Discard, Bytes).Finish(body); err != nil {
			b.Fatal(err)
		}
	}
}

func BenchmarkBulk(b *testing.B) {
	const size = 32 << 10
	random := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(random)
	r := rand.New(rand.NewPCG(1, 1))
	for name, unit := range map[string]string{
		"text":        randomText(r, prose, size),
		"json":        `{"text":"line one\nsaid \"hi\" in C:\\dir\\file \u003cb\u003e caf\u00e9\n","inner":"{\"a\":\"b\"}"},`,
		"random":      string(random),
		"base64":      base64.StdEncoding.EncodeToString(random),
		"backslashes": `\`,
		"near misses": key[:len(key)-1],
	} {
		b.Run(name, func(b *testing.B) {
			piece := bytes.Repeat([]byte(unit), size/len(unit)+1)[:size]
			w := New([]byte(key)).NewWriter(io.Discard, Bytes)
			defer w.Abort()
			b.SetBytes(size)
			for b.Loop() {
				if _, err := w.Write(piece); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
