package proxy

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"

	"github.com/postern-proxy/postern/vaultcreds"
)

// relay passes the origin's answer on, capped and scrubbed.
func (c *call) relay(ctx context.Context, response *http.Response) error {
	c.answer.call, c.answer.response = c, response
	if c.r.Method == http.MethodHead || response.StatusCode == http.StatusNoContent || response.StatusCode == http.StatusNotModified {
		// These describe the body that a GET delivers, and a cache applies a 304's headers to its copy.
		if c.credential != nil && decoders[strings.ToLower(response.Header.Get("Content-Encoding"))] != nil {
			describeDecoded(response.Header)
		}
		c.answer.writeHead()
		return nil
	}
	if response.ContentLength > c.grant.Limits().Response {
		return errResponseTooLarge(c.grant)
	}
	if err := c.relayBody(ctx, response); err != nil {
		return err
	}
	c.answer.writeHead()
	if len(response.Trailer) > 0 {
		c.maskHeader(response.Trailer)
		c.copyResponseHeader(c.w.Header(), response.Trailer, http.TrailerPrefix)
	}
	return nil
}

func (c *call) relayBody(ctx context.Context, response *http.Response) error {
	decode, err := c.decoderFor(response)
	if err != nil {
		return err
	}
	if c.credential != nil {
		if hidesMessages(response.Header) {
			return errBrokeOff("the answer has an encoding that cannot be scrubbed")
		}
		if decode != nil {
			describeDecoded(response.Header)
		}
	}
	// A stream's head goes out now: its first event may be minutes away.
	if response.ContentLength < 0 {
		if _, err := c.answer.Write(nil); err != nil {
			return err
		}
	}
	switch {
	case decode == nil && response.ProtoMajor == 2 && response.ContentLength > 0:
		return c.pump(c.sink(&c.answer, framingOf(response.Header)), &sized{response.Body, response.ContentLength}, c.answer.expectLast)
	case decode == nil:
		return c.pump(c.sink(&c.answer, framingOf(response.Header)), response.Body, c.answer.expectLast)
	case c.credential == nil && !c.forGate:
		return c.relayEncoded(ctx, response.Body, decode)
	}
	return c.relayDecoded(ctx, response, decode)
}

// sized gives the end of a body together with its last bytes, as HTTP/1.1 does and HTTP/2 does not. They then leave in one write.
type sized struct {
	io.Reader
	left int64
}

func (s *sized) Read(p []byte) (int, error) {
	n, err := s.Reader.Read(p)
	if s.left -= int64(n); s.left == 0 && err == nil && n < len(p) {
		var more int
		more, err = s.Reader.Read(p[n:])
		n += more
	}
	return n, err
}

// capped reads a body under the response limit.
type capped struct {
	call *call
	src  io.Reader
	read int64
}

func (r *capped) Read(p []byte) (int, error) {
	n, err := r.src.Read(p)
	r.call.watch.touch()
	if r.read += int64(n); r.read > r.call.grant.Limits().Response {
		return 0, errResponseTooLarge(r.call.grant)
	}
	return n, err
}

// sink takes a body piece by piece.
type sink interface {
	io.Writer
	// Finish takes the last piece, which may be empty.
	Finish(p []byte) error
	// Abort drops whatever was held back.
	Abort()
}

// unscrubbed is the sink of a route with no credential.
type unscrubbed struct{ io.Writer }

func (u unscrubbed) Finish(p []byte) error {
	_, err := u.Write(p)
	return err
}

func (unscrubbed) Abort() {}

func (c *call) sink(dst io.Writer, framing vaultcreds.Framing) sink {
	if c.credential == nil {
		return unscrubbed{dst}
	}
	return c.credential.Scrub(dst, framing)
}

// pump moves a body under the response limit, each piece as it arrives. It calls beforeLast, if set, ahead of the final piece.
func (c *call) pump(dst sink, src io.Reader, beforeLast func()) error {
	buf := newStreamBuffer()
	defer buf.release()
	defer dst.Abort()
	body := capped{call: c, src: src}
	for {
		piece, err := buf.read(&body)
		if errors.Is(err, io.EOF) {
			if beforeLast != nil {
				beforeLast()
			}
			return dst.Finish(piece)
		}
		if len(piece) > 0 {
			if _, err := dst.Write(piece); err != nil {
				return err
			}
		}
		if err != nil {
			return err
		}
	}
}

func framingOf(h http.Header) vaultcreds.Framing {
	if values := h["Content-Type"]; len(values) > 0 {
		if rest, ok := strings.CutPrefix(values[0], "application/grpc"); ok && !strings.HasPrefix(rest, "-") {
			return vaultcreds.GRPC
		}
	}
	return vaultcreds.Bytes
}
