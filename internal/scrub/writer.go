package scrub

import (
	"io"
	"sync"
	"time"
)

const (
	// holdTime is how long a run is held when nothing more arrives.
	holdTime = 250 * time.Millisecond
	// maxHeld bounds the held run together with the frames that queue behind it.
	maxHeld = 8 * maxRun
)

// Writer masks a secret in a stream.
//
// It holds back a trailing run of token bytes, which could be the start of an
// occurrence, until a later byte or the end of a message ends the run or the
// stream pauses for 250 ms. If the start of an occurrence has gone out by then,
// the rest is still masked. Nothing is ever masked on a partial match.
//
// The zero Writer refuses every write.
type Writer struct {
	mu            sync.Mutex
	dst           io.Writer // nil once the stream is over
	err           error     // why it is over, if it failed
	framer        framer
	data, control lane
	held          []byte
	timer         *time.Timer
	due           time.Time
}

// NewWriter returns a Writer to dst. It may write to dst from a timer's goroutine,
// but never concurrently, and never after Finish or Abort has returned.
func (s *Secret) NewWriter(dst io.Writer, framing Framing) *Writer {
	w := &Writer{dst: dst, framer: framer{framing: framing}}
	w.data.matcher.secret, w.control.matcher.secret = s, s
	return w
}

// Write passes p on, in at most one write, but for what it holds back. It may mask p in place.
func (w *Writer) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	buf, err := w.take(p, false)
	if err != nil {
		return 0, err
	}
	cut := min(w.data.holdFrom(len(buf)), w.control.holdFrom(len(buf)))
	if err := w.send(buf, max(cut, len(buf)-maxHeld)); err != nil {
		return 0, err
	}
	if len(w.held) > 0 && len(p) > 0 {
		w.startTimer()
	}
	return len(p), nil
}

// Finish passes on what is held and the stream's last bytes, p, in one write,
// or in none if there is nothing. It may mask p in place.
func (w *Writer) Finish(p []byte) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	buf, err := w.take(p, true)
	if err == nil {
		err = w.send(buf, len(buf))
	}
	w.end(err)
	return err
}

// Abort drops what is held. It waits for a write to dst that is under way, and is safe after Finish.
func (w *Writer) Abort() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.end(w.err)
}

// take returns all unsent bytes, ending with p, masked.
func (w *Writer) take(p []byte, last bool) ([]byte, error) {
	if w.err != nil {
		return nil, w.err
	}
	if w.dst == nil {
		return nil, io.ErrClosedPipe
	}
	buf, start := p, len(w.held)
	if start > 0 {
		w.held = append(w.held, p...)
		buf = w.held
	}
	if w.framer.framing == Bytes {
		w.data.scan(buf, start, len(buf), last)
	} else if err := w.scanFrames(buf, start); err != nil {
		w.end(err)
		return nil, err
	}
	return buf, nil
}

func (w *Writer) scanFrames(buf []byte, at int) error {
	f := &w.framer.frame
	for at < len(buf) {
		if f.left > 0 {
			n := min(f.left, uint64(len(buf)-at))
			end := at + int(n)
			w.lane().scan(buf, at, end, false)
			f.left, at = f.left-n, end
		} else {
			complete, err := w.framer.headerByte(buf[at])
			if err != nil {
				return err
			}
			if at++; !complete {
				continue
			}
		}
		if f.left == 0 && f.final {
			w.lane().run = 0
			if f.closing {
				w.data.run = 0
			}
		}
	}
	return nil
}

// lane returns the lane of the current frame.
func (w *Writer) lane() *lane {
	if w.framer.frame.control {
		return &w.control
	}
	return &w.data
}

// send writes buf[:cut] and holds the rest.
func (w *Writer) send(buf []byte, cut int) error {
	if cut > 0 {
		if _, err := w.dst.Write(buf[:cut]); err != nil {
			w.end(err)
			return err
		}
		w.data.sent(cut)
		w.control.sent(cut)
	}
	w.held = append(w.held[:0], buf[cut:]...)
	return nil
}

func (w *Writer) startTimer() {
	w.due = time.Now().Add(holdTime)
	if w.timer == nil {
		w.timer = time.AfterFunc(holdTime, w.release)
	} else {
		w.timer.Reset(holdTime)
	}
}

func (w *Writer) release() {
	w.mu.Lock()
	defer w.mu.Unlock()
	// A Write may have restarted the timer while this call waited for the lock.
	if w.dst != nil && !time.Now().Before(w.due) {
		_ = w.send(w.held, len(w.held)) // the next Write or Finish reports a failure
		w.held = nil                    // a quiet stream needs no buffer
	}
}

func (w *Writer) end(err error) {
	if w.timer != nil {
		w.timer.Stop()
	}
	w.dst, w.err, w.held = nil, err, nil
	w.data, w.control = lane{}, lane{}
}
