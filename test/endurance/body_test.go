//go:build endurance && linux

package endurance

import (
	"bytes"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"

	"github.com/postern-proxy/postern/test/rig"
)

// encoders ask for the largest window that Postern accepts.
var encoders = map[string]func(io.Writer) io.WriteCloser{
	"gzip": func(w io.Writer) io.WriteCloser { return gzip.NewWriter(w) },
	"br": func(w io.Writer) io.WriteCloser {
		return brotli.NewWriterOptions(w, brotli.WriterOptions{Quality: 2, LGWin: 24})
	},
	"zstd": func(w io.Writer) io.WriteCloser {
		encoder, _ := zstd.NewWriter(w, zstd.WithWindowSize(8*mib))
		return encoder
	},
}

func TestManyCompressionBombsAtOnce(t *testing.T) {
	for encoding, encoder := range encoders {
		t.Run(encoding, func(t *testing.T) {
			compress := func(text string) string {
				var packed bytes.Buffer
				w := encoder(&packed)
				_, _ = io.WriteString(w, text)
				rig.Check(t, w.Close())
				return packed.String()
			}
			bodies := map[string]string{"/bomb": compress(strings.Repeat(" ", 32*mib)), "/small": compress("ok")}
			lab := rig.New(t)
			var answered atomic.Int64
			api := lab.HTTP1Origin("api.example.com", func(w http.ResponseWriter, r *http.Request) {
				w.Header().Set("Content-Encoding", encoding)
				rig.Send(w, bodies[r.URL.Path])
				answered.Add(1)
			})
			s := start(t, lab, api.Route(lab.Key()))
			const bombs = 100
			crowd := s.crowd(2)
			crowd.each(bombs, func(i int) error {
				_, err := crowd.get(i, api.Host, "/bomb", 200) // and reads no more, so the decoder stays
				return err
			})
			s.awaitStill("the bombs to be sent", &answered)
			client := s.bystander(rig.HTTP1)
			client.Get(api.URL+"/small").Want(200, "ok")
			client.Get(api.URL + "/bomb").WantCut()
			crowd.leave()
			s.wantBase(bombs)
		})
	}
}
