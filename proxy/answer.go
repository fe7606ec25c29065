package proxy

import (
	"net/http"
	"net/textproto"
	"strings"
	"sync"
)

// answer writes to the sandbox. The head waits for the first byte of the body,
// so that a call which fails before then still gets a readable refusal.
type answer struct {
	call     *call
	response *http.Response
	// last spares the final piece a flush of its own: it leaves with the end of the answer.
	last bool

	mu          sync.Mutex // orders the goroutines of HTTP/2's 1xx and of the scrubber's timer with the call's
	interimOver bool
}

// relayInterim passes on a 1xx. The server sends 100 Continue itself, when the body is first read.
func (c *call) relayInterim(status int, header textproto.MIMEHeader) error {
	c.answer.mu.Lock()
	defer c.answer.mu.Unlock()
	if c.answer.interimOver || status == http.StatusContinue {
		return nil
	}
	c.maskHeader(http.Header(header))
	c.copyResponseHeader(c.w.Header(), http.Header(header), "")
	c.w.WriteHeader(status)
	clear(c.w.Header())
	return nil
}

func (a *answer) endInterim() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.interimOver = true
}

func (a *answer) writeHead() {
	c := a.call
	if c.record.Status != 0 {
		return
	}
	c.record.Status = a.response.StatusCode
	h := c.w.Header()
	if c.r.ProtoMajor == 2 {
		h["Content-Type"], h["Date"] = nil, nil // or the server would make them up
	}
	c.copyResponseHeader(h, a.response.Header, "")
	if _, reason, _ := strings.Cut(a.response.Status, " "); reason != http.StatusText(a.response.StatusCode) {
		if reasoned, ok := c.w.(interface{ SetReason(string) }); ok {
			if c.credential != nil {
				reason = c.credential.Mask(reason)
			}
			reasoned.SetReason(reason)
		}
	}
	c.w.WriteHeader(a.response.StatusCode)
}

// Write sends p at once.
func (a *answer) Write(p []byte) (int, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.writeHead()
	c := a.call
	var err error
	if len(p) > 0 {
		_, err = c.w.Write(p)
	}
	if err == nil && !a.last {
		err = http.NewResponseController(c.w).Flush()
	}
	if err != nil {
		return 0, errClientLeft
	}
	c.record.ResponseBytes += int64(len(p))
	return len(p), nil
}

func (a *answer) expectLast() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.last = true
}
