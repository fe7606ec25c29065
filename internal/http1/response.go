package http1

import (
	"net"
	"net/http"
	"runtime"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/net/http/httpguts"
)

// framing is how the client will know where an answer ends.
type framing int

const (
	undecided framing = iota
	bodiless
	byLength
	byChunks
	untilClose
)

// maxHeld is how much of a body of unstated length is held back, in the hope
// that the handler ends and it can go out with a Content-Length.
const maxHeld = 2 << 10

// scratch is the memory that one answer passes on to another.
type scratch struct {
	header http.Header
	held   [maxHeld]byte
}

var scratches = sync.Pool{New: func() any { return &scratch{header: http.Header{}} }}

// response writes one answer. Its header fields go into the buffer on
// WriteHeader; the framing follows when it can no longer be put off.
type response struct {
	conn       net.Conn
	req        *http.Request
	owner      *call
	head       bool // these four are as the client sent them, whatever the handler does to req
	connect    bool
	http10     bool
	wantsClose bool

	scratch *scratch
	header  http.Header
	held    []byte
	reason  string

	headMu      sync.Mutex // the body's reader may send 100 Continue until the final head begins
	oweContinue bool
	out         output

	status    int
	announced []string // the Trailer header
	length    int64    // -1 if unstated
	written   int64
	framing   framing
	closing   bool
	hijacked  bool
}

func (w *response) init(conn net.Conn, req *http.Request, owner *call) {
	w.conn, w.req, w.owner = conn, req, owner
	w.head, w.connect = req.Method == http.MethodHead, req.Method == http.MethodConnect
	w.http10, w.wantsClose = req.ProtoMinor == 0, req.Close
	w.oweContinue = !w.http10 && expectsContinue(req.Header)
	w.scratch = scratches.Get().(*scratch)
	w.header, w.held = w.scratch.header, w.scratch.held[:0]
}

func (w *response) release() {
	if w.out.Writer != nil {
		w.out.release()
	}
	const maxPooledFields = 64
	if !w.hijacked { // a hijacker is still running, and may use the map
		if len(w.header) <= maxPooledFields {
			clear(w.header)
			scratches.Put(w.scratch)
		}
		w.header = nil
	}
	w.scratch, w.held, w.out = nil, nil, output{}
}

// Header implements http.ResponseWriter.
func (w *response) Header() http.Header { return w.header }

// SetReason sets the reason phrase of the final status line. One that is not a single line is ignored.
func (w *response) SetReason(phrase string) {
	if httpguts.ValidHeaderFieldValue(phrase) {
		w.reason = phrase
	}
}

// WriteHeader implements http.ResponseWriter. A 1xx other than 101 is sent at once.
func (w *response) WriteHeader(status int) {
	if status < 100 || status > 999 {
		panic("http1: invalid status code")
	}
	w.headMu.Lock()
	defer w.headMu.Unlock()
	if w.status != 0 || w.scratch == nil {
		return
	}
	if isInterim(status) {
		w.writeInterim(status, w.header)
		return
	}
	w.status, w.oweContinue = status, false
	w.length, w.announced = statedLength(w.header), w.header["Trailer"]
	w.closing = httpguts.HeaderValuesContainsToken(w.header["Connection"], "close")
	w.writeFields(status, w.reason, w.header)
}

func isInterim(status int) bool {
	return status < http.StatusOK && status != http.StatusSwitchingProtocols
}

func statedLength(h http.Header) int64 {
	if values := h["Content-Length"]; len(values) == 1 {
		if n, err := strconv.ParseUint(values[0], 10, 63); err == nil {
			return int64(n)
		}
	}
	return -1
}

// inviteBody sends 100 Continue if the client is waiting for it.
func (w *response) inviteBody() {
	w.headMu.Lock()
	defer w.headMu.Unlock()
	w.writeInterim(http.StatusContinue, nil)
}

func (w *response) writeInterim(status int, h http.Header) {
	if w.http10 || status == http.StatusContinue && !w.oweContinue {
		return
	}
	if status == http.StatusContinue {
		w.oweContinue = false
	}
	w.writeFields(status, "", h)
	w.out.text("\r\n")
	_ = w.flush()
}

func (w *response) writeFields(status int, reason string, h http.Header) {
	if w.out.Writer == nil {
		w.out = newOutput(w.conn)
	}
	if reason == "" {
		reason = http.StatusText(status)
	}
	w.out.text("HTTP/1.1 ")
	w.out.number(int64(status), 10)
	w.out.text(" ", reason, "\r\n")
	for name, values := range h {
		// Whether the connection lasts is for endHead to say.
		if !isFraming(name) && (status == http.StatusSwitchingProtocols || !named(name, "Connection")) {
			w.out.field(name, values)
		}
	}
}

// switches reports whether the connection stops being HTTP after the head.
func (w *response) switches() bool {
	return w.status == http.StatusSwitchingProtocols || w.connect && w.status/100 == 2
}

func (w *response) bodyAllowed() bool {
	return w.status != http.StatusNoContent && w.status != http.StatusNotModified && !w.switches()
}

// endHead settles the framing, unless that is done, and writes what was held back.
func (w *response) endHead() {
	if w.framing != undecided {
		return
	}
	switch {
	case w.head || !w.bodyAllowed():
		w.framing = bodiless
	case w.length >= 0:
		w.framing = byLength
	case w.http10:
		w.framing = untilClose
	default:
		w.framing = byChunks
		w.out.chunkedEncoding()
	}
	w.closing = w.closing || w.wantsClose || w.framing == untilClose || w.switches() || w.owner.mustClose()
	if !w.switches() {
		w.writeLengthAndConnection()
	}
	w.out.text("\r\n")
	_ = w.out.body(w.held, w.framing == byChunks)
}

func (w *response) writeLengthAndConnection() {
	if w.length >= 0 {
		w.out.contentLength(w.length)
	}
	if w.closing {
		w.out.text("Connection: close\r\n")
	} else if w.http10 {
		w.out.text("Connection: keep-alive\r\n")
	}
}

// begin makes sure that there is a status, and that the answer is still the handler's to write.
func (w *response) begin() error {
	switch {
	case w.hijacked:
		return http.ErrHijacked
	case w.scratch == nil:
		return errCallEnded
	case w.status == 0:
		w.WriteHeader(http.StatusOK)
	}
	return nil
}

// Write implements http.ResponseWriter.
func (w *response) Write(p []byte) (int, error) {
	if err := w.begin(); err != nil || len(p) == 0 {
		return 0, err
	}
	if !w.bodyAllowed() {
		return 0, http.ErrBodyNotAllowed
	}
	if w.head {
		return len(p), nil
	}
	if w.length >= 0 && int64(len(p)) > w.length-w.written {
		return 0, http.ErrContentLength
	}
	w.written += int64(len(p))
	if w.framing == undecided && w.length < 0 && w.written <= maxHeld {
		w.held = append(w.held, p...)
		return len(p), nil
	}
	w.endHead()
	if err := w.out.body(p, w.framing == byChunks); err != nil {
		w.owner.cancel()
		return 0, err
	}
	return len(p), nil
}

// Flush implements http.Flusher.
func (w *response) Flush() { _ = w.FlushError() }

// FlushError sends all that was written.
func (w *response) FlushError() error {
	if err := w.begin(); err != nil {
		return err
	}
	w.endHead()
	return w.flush()
}

func (w *response) flush() error {
	err := w.out.Flush()
	if err != nil {
		w.owner.cancel()
	}
	return err
}

// finish ends the answer, and reports whether all of it went out.
func (w *response) finish() bool {
	w.WriteHeader(http.StatusOK)
	var trailer http.Header
	if w.length < 0 {
		trailer = w.trailer()
		if w.framing == undecided && len(trailer) == 0 && !w.head && w.bodyAllowed() {
			w.length = w.written
		}
	}
	w.endHead()
	if w.framing == byChunks {
		w.out.lastChunk(trailer)
	}
	if answering.Arrive() {
		runtime.Gosched() // see exchange.yield
	}
	return w.flush() == nil && (w.framing != byLength || w.written == w.length)
}

// trailer collects the fields that were announced or carry http.TrailerPrefix.
func (w *response) trailer() http.Header {
	trailer := http.Header{}
	for _, list := range w.announced {
		for name := range strings.SplitSeq(list, ",") {
			name = http.CanonicalHeaderKey(strings.TrimSpace(name))
			trailer[name] = w.header[name]
		}
	}
	for key, values := range w.header {
		if name, ok := strings.CutPrefix(key, http.TrailerPrefix); ok {
			trailer[name] = values
		}
	}
	return trailer
}
