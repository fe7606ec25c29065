//go:build linux

package main

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"

	"github.com/andybalholm/brotli"
	"github.com/coder/websocket"
	"github.com/klauspost/compress/zstd"
)

// encoders make whole bodies at each format's usual level.
var encoders = map[string]func(io.Writer) io.WriteCloser{
	"gzip": func(w io.Writer) io.WriteCloser { return gzip.NewWriter(w) },
	"br":   func(w io.Writer) io.WriteCloser { return brotli.NewWriterLevel(w, 4) },
	"zstd": func(w io.Writer) io.WriteCloser { encoder, _ := zstd.NewWriter(w); return encoder },
}

// goOrigin serves the second set of rows, most of which nginx cannot.
func goOrigin(secret string) http.HandlerFunc {
	mux := http.NewServeMux()
	for _, p := range []page{smallPage, largePage} {
		mux.Handle(p.request.URL.Path, serveBody("identity", p.body))
		for name, newEncoder := range encoders {
			var body bytes.Buffer
			encoder := newEncoder(&body)
			_, _ = encoder.Write(p.body)
			_ = encoder.Close()
			mux.Handle(p.request.URL.Path+"."+name, serveBody(name, body.Bytes()))
		}
	}
	mux.HandleFunc(uploadPath, countUpload)
	mux.HandleFunc(eventsPath, sendEvents)
	mux.HandleFunc(grpcPath, echoGRPC)
	mux.HandleFunc(socketPath, echoWebSocket)
	mux.Handle(largeEndpoint, toolServer(toolCount, slices.Concat(largePage.body, largePage.body, smallPage.body)))
	mux.Handle("/mcp/", toolServer(manyTools, smallPage.body))
	return func(w http.ResponseWriter, r *http.Request) {
		if r.TLS.ServerName != tunnelHost && r.Header.Get("Authorization") != "Bearer "+secret {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		mux.ServeHTTP(w, r)
	}
}

func serveBody(encoding string, body []byte) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("Content-Length", strconv.Itoa(len(body)))
		if encoding != "identity" {
			w.Header().Set("Content-Encoding", encoding)
		}
		_, _ = w.Write(body)
	}
}

func countUpload(w http.ResponseWriter, r *http.Request) {
	size, _ := io.Copy(io.Discard, r.Body)
	_, _ = fmt.Fprint(w, size)
}

func sendEvents(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", "text/event-stream")
	for range eventCount {
		_, _ = w.Write(event)
		_ = http.NewResponseController(w).Flush()
	}
}

func echoGRPC(w http.ResponseWriter, r *http.Request) {
	message, _ := io.ReadAll(r.Body)
	w.Header().Set("Content-Type", "application/grpc")
	w.Header().Set("Trailer", "Grpc-Status")
	_, _ = w.Write(message)
	w.Header().Set("Grpc-Status", "0")
}

func echoWebSocket(w http.ResponseWriter, r *http.Request) {
	conn, err := websocket.Accept(w, r, nil)
	if err != nil {
		return
	}
	defer func() { _ = conn.CloseNow() }()
	stream := websocket.NetConn(r.Context(), conn, websocket.MessageBinary)
	_, _ = io.Copy(stream, stream)
}
