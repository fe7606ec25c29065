package e2e

import (
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/zstd"

	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/test/rig"
)

type compressor interface {
	io.WriteCloser
	Flush() error
}

var compressors = map[string]func(io.Writer) compressor{
	"gzip":    func(w io.Writer) compressor { return gzip.NewWriter(w) },
	"deflate": func(w io.Writer) compressor { return zlib.NewWriter(w) },
	"br":      func(w io.Writer) compressor { return brotli.NewWriterLevel(w, 2) },
	"zstd": func(w io.Writer) compressor {
		encoder, _ := zstd.NewWriter(w, zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(64<<10))
		return encoder
	},
}

// compress returns the encoded bytes of each piece, and then those that end the stream.
func compress(encoding string, pieces ...string) (encoded []string) {
	var out bytes.Buffer
	c := compressors[encoding](&out)
	for _, piece := range pieces {
		_, _ = io.WriteString(c, piece)
		_ = c.Flush()
		encoded = append(encoded, string(out.Next(out.Len())))
	}
	_ = c.Close()
	return append(encoded, out.String())
}

// serveBothWays has a route with a credential at /keyed, and one with none.
func serveBothWays(lab *rig.Lab, handler http.HandlerFunc) (*rig.Origin, *rig.Proxy) {
	const limits = "limits: {response: 64KiB}"
	api := lab.Origin(apiName, handler)
	return api, lab.Start(routes(api.Route("paths: [/keyed]", lab.Key(), limits), api.Route(limits)))
}

// The origin sends nothing more until the client has the last piece, so any buffering is a deadlock.
func TestEachPieceArrivesAtOnce(t *testing.T) {
	rig.EachVersion(t, func(t *testing.T, lab *rig.Lab, v rig.Version) {
		events, next := []string{`{"n":1}` + "\n", "data: 2\n\n", "unfinished"}, make(chan struct{}, 1)
		encoded := map[string][]string{"identity": append(slices.Clone(events), "")}
		for encoding := range compressors {
			encoded[encoding] = compress(encoding, events...)
		}
		api, proxy := serveBothWays(lab, func(w http.ResponseWriter, r *http.Request) {
			w.Header()["Content-Type"], w.Header()["Content-Encoding"] = nil, r.Header["Accept-Encoding"]
			rig.Send(w, "")
			for _, piece := range encoded[r.Header.Get("Accept-Encoding")] {
				await(r, next)
				rig.Send(w, piece)
			}
		})
		client := proxy.Client(v)
		for encoding := range encoded {
			for path, pieces := range map[string][]string{"/keyed": append(slices.Clone(events), ""), "/open": encoded[encoding]} {
				t.Log(encoding, path)
				response := client.Open(client.Request("GET", api.URL+path, nil, "Accept-Encoding", encoding))
				for _, piece := range pieces {
					next <- struct{}{}
					expect(t, response.Body, piece)
				}
				rig.Finish(t, response).Want(200, "")
			}
		}
	})
}

func TestCompressedAnswersAreScrubbedAndCappedDecoded(t *testing.T) {
	rig.EachVersion(t, func(t *testing.T, lab *rig.Lab, v rig.Version) {
		bodies := map[string]string{"echo": bearer, "full": strings.Repeat(" ", 64<<10), "bomb": strings.Repeat(" ", 256<<10)}
		api, proxy := serveBothWays(lab, func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Content-Encoding", r.FormValue("as"))
			fmt.Fprint(w, strings.Join(compress(r.FormValue("as"), bodies[r.FormValue("body")]), ""))
		})
		client := proxy.Client(v)
		for encoding := range compressors {
			t.Log(encoding)
			query := "?as=" + encoding + "&body="
			echo := client.Get(api.URL + "/keyed" + query + "echo")
			wantIn(t, echo.Text, "Bearer ")
			wantNotIn(t, echo.Text+fmt.Sprint(echo.Header), rig.Secret, "Content-Encoding")
			client.Get(api.URL+"/keyed"+query+"full").Want(200, bodies["full"])
			client.Get(api.URL+"/open"+query+"full").Want(200, strings.Join(compress(encoding, bodies["full"]), ""))
			for _, path := range []string{"/keyed", "/open"} {
				if bomb := client.Get(api.URL + path + query + "bomb"); bomb.Err == nil {
					bomb.WantRefusal(refusal.ResponseTooLarge)
				}
			}
		}
		rig.Equal(t, "refusals", proxy.Metric("postern_refusals_total", `code="response_too_large"`), 8)
	})
}

func TestUnreadableEncodingIsNeitherOfferedNorDeliveredWithAKey(t *testing.T) {
	api, proxy := serveBothWays(parallelLab(t), func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Encoding", "lzma")
		rig.Send(w, "opaque")
	})
	client := proxy.Client(rig.HTTP1)
	client.Get(api.URL+"/keyed", "Accept-Encoding", "lzma, br").WantRefusal(refusal.OriginBrokeOff)
	rig.Equal(t, "the offer", api.Last().Header.Get("Accept-Encoding"), "br")
	client.Get(api.URL+"/open", "Accept-Encoding", "lzma").Want(200, "opaque")
}

func TestCompressedAnswersKeepTheirTrailersAndTheirCuts(t *testing.T) {
	rig.EachVersion(t, func(t *testing.T, lab *rig.Lab, v rig.Version) {
		api, proxy := serveBothWays(lab, func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Content-Encoding", r.FormValue("as"))
			pieces := compress(r.FormValue("as"), "text\n")
			rig.Send(w, pieces[0])
			if r.FormValue("cut") == "" {
				rig.Send(w, pieces[1])
				w.Header().Set(http.TrailerPrefix+"Late", "kept")
			}
		})
		client := proxy.Client(v)
		for encoding := range compressors {
			for _, target := range []string{"/keyed?as=" + encoding, "/open?as=" + encoding} {
				rig.Equal(t, "the trailer of "+target, client.Get(api.URL+target).Trailer.Get("Late"), "kept")
			}
			rig.Equal(t, "half of a "+encoding+" stream is an error", client.Get(api.URL+"/keyed?cut=1&as="+encoding).Err != nil, true)
		}
		rig.Equal(t, "connections, one for each route", api.Connections(), 2)
	})
}

func TestFloodThatDecodesToNothingMeetsTheCap(t *testing.T) {
	api, proxy := serveBothWays(parallelLab(t), func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Encoding", "gzip")
		rig.Send(w, strings.Repeat(compress("gzip")[0], 10_000))
	})
	proxy.Client(rig.HTTP1).Get(api.URL + "/keyed").WantCut()
	proxy.Client(rig.HTTP1).Get(api.URL + "/open").WantCut()
	rig.Equal(t, "refusals", proxy.Metric("postern_refusals_total", `code="response_too_large"`), 2)
}

func TestHeadDescribesTheBodyThatGetWouldDeliver(t *testing.T) {
	api, proxy := serveBothWays(parallelLab(t), func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Encoding", "gzip")
		w.Header().Set("Content-Length", "99")
	})
	for path, want := range map[string]string{"/keyed": "", "/open": "gzip99"} {
		h := proxy.Client(rig.HTTP1).Call("HEAD", api.URL+path, nil).Want(200, "").Header
		rig.Equal(t, path, h.Get("Content-Encoding")+h.Get("Content-Length"), want)
	}
}
