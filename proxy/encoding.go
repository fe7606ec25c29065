package proxy

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net/http"
	"net/textproto"
	"strings"

	"github.com/klauspost/compress/flate"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zlib"

	"github.com/postern-proxy/postern/vaultcreds"
)

// decoder undoes one content encoding. For an empty body, it or its reader returns io.EOF.
type decoder func(io.Reader, reserver) (io.ReadCloser, error)

// decoders holds every encoding that Postern reads.
var decoders = map[string]decoder{
	"identity": nil,
	"gzip":     decodeGzip,
	"x-gzip":   decodeGzip,
	"deflate":  decodeDeflate,
	"br":       decodeBrotli,
	"zstd":     decodeZstd,
}

var spareGzip, spareBrotli, spareZstd spareDecoders

func decodeGzip(r io.Reader, _ reserver) (io.ReadCloser, error) {
	return spareGzip.open(r, 0, func() (resettable, error) { return new(gzip.Reader), nil })
}

// decodeDeflate takes the stream with its zlib wrapper or, as clients do, without.
func decodeDeflate(r io.Reader, _ reserver) (io.ReadCloser, error) {
	src := bufio.NewReader(r)
	head, err := src.Peek(2)
	if len(head) == 0 {
		return nil, err
	}
	// RFC 1950: method 8, a window of at most 32 KiB, and a check on both bytes.
	if len(head) == 2 && head[0]&0x8f == 8 && binary.BigEndian.Uint16(head)%31 == 0 {
		return zlib.NewReader(src)
	}
	return flate.NewReader(src), nil
}

// decoderFor returns nil for a body that is not encoded. A body that it cannot
// decode is an error, unless nothing needs scrubbing and no client would expand it either.
func (c *call) decoderFor(response *http.Response) (decoder, error) {
	var decode decoder
	codings := 0
	for _, value := range response.Header["Content-Encoding"] {
		for name := range strings.SplitSeq(strings.ToLower(value), ",") {
			if name = textproto.TrimString(name); name != "" && name != "identity" {
				codings++
				if known := decoders[name]; known != nil {
					decode = known
				}
			}
		}
	}
	whole := response.StatusCode != http.StatusPartialContent
	switch {
	case codings == 0 || response.ContentLength == 0:
		return nil, nil
	case codings == 1 && decode != nil && whole:
		return decode, nil
	case c.credential == nil && (decode == nil || codings == 1):
		return nil, nil
	}
	return nil, errBrokeOff("the answer has an encoding that cannot be read")
}

// describeDecoded removes what is true of the encoded bytes alone.
func describeDecoded(h http.Header) {
	for _, name := range []string{"Content-Encoding", "Content-Length", "Content-Md5", "Content-Digest", "Repr-Digest", "Digest", "Accept-Ranges"} {
		delete(h, name)
	}
}

// offerReadableEncodings keeps the origin from choosing a compression that would hide an echoed secret.
func offerReadableEncodings(h http.Header) {
	delete(h, "Sec-Websocket-Extensions")
	delete(h, "Grpc-Accept-Encoding")
	delete(h, "Connect-Accept-Encoding")
	offers := h["Accept-Encoding"]
	if offers == nil || len(offers) == 1 && offers[0] == "gzip" && h["Range"] == nil {
		return
	}
	var kept []string
	for offer := range strings.SplitSeq(strings.Join(offers, ","), ",") {
		name, _, _ := strings.Cut(offer, ";")
		if _, ok := decoders[strings.ToLower(textproto.TrimString(name))]; ok {
			kept = append(kept, textproto.TrimString(offer))
		}
	}
	if kept == nil || h["Range"] != nil { // a slice of a compressed body cannot be decoded
		kept = []string{"identity"}
	}
	h["Accept-Encoding"] = []string{strings.Join(kept, ", ")}
}

// hidesMessages finds compression inside a body's own framing. In gRPC proper, the scrubber sees each message's flag.
func hidesMessages(h http.Header) bool {
	compressed := func(name string) bool { return h[name] != nil && h.Get(name) != "identity" }
	return compressed("Connect-Content-Encoding") || compressed("Grpc-Encoding") && framingOf(h) != vaultcreds.GRPC
}

// relayDecoded passes on what a compressed body holds, so that it can be scrubbed.
func (c *call) relayDecoded(ctx context.Context, response *http.Response, decode decoder) error {
	encoded := &capped{call: c, src: response.Body} // or a flood that decodes to nothing would meet no limit
	decoded, err := c.openDecoder(ctx, decode, encoded)
	if errors.Is(err, io.EOF) {
		return nil // an empty body
	} else if err != nil {
		return err
	}
	defer func() { _ = decoded.Close() }()
	if err := c.pump(c.sink(&c.answer, framingOf(response.Header)), decoded, nil); err != nil {
		return err
	}
	// A decoder may stop short of the body's end, which brings the trailers and frees the connection.
	_, err = io.Copy(io.Discard, encoded)
	return err
}

// relayEncoded passes on a compressed body unchanged, while a decoder counts what it expands to.
func (c *call) relayEncoded(ctx context.Context, body io.Reader, decode decoder) error {
	buf, _ := buffers.Get().(*buffer)
	defer buffers.Put(buf)
	relay := &laggingRelay{answer: &c.answer, src: capped{call: c, src: body}, buf: buf}
	decoded, err := c.openDecoder(ctx, decode, relay)
	if err == nil {
		defer func() { _ = decoded.Close() }()
		err = c.pump(unscrubbed{io.Discard}, decoded, nil)
	}
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	if _, err := io.Copy(io.Discard, relay); err != nil {
		return err
	}
	return relay.pass()
}

// laggingRelay feeds a decoder, and sends each piece to the sandbox once the
// decoder asks for the next: by then the piece has been counted.
type laggingRelay struct {
	answer        *answer
	src           capped
	buf           *buffer
	piece, unread []byte
	err           error
}

func (l *laggingRelay) Read(p []byte) (int, error) {
	// The final piece completes the answer, so it waits until the decoder has finished.
	for len(l.unread) == 0 && l.err == nil {
		if l.err = l.pass(); l.err != nil {
			break
		}
		var n int
		n, l.err = l.src.Read(l.buf[:])
		l.piece, l.unread = l.buf[:n], l.buf[:n]
	}
	if len(l.unread) == 0 {
		return 0, l.err
	}
	n := copy(p, l.unread)
	l.unread = l.unread[n:]
	return n, nil
}

func (l *laggingRelay) pass() (err error) {
	if len(l.piece) > 0 {
		_, err = l.answer.Write(l.piece)
	}
	l.piece = nil
	return err
}
