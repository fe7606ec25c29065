package scrub

import "strings"

// maxRun bounds the trailing run that is held back. Like tokenByte, it must not
// depend on the secret: the sandbox can see how much was held.
const maxRun = 4096

// tokenByte is 1 for the bytes that keys and their encodings are made of:
// all but white space, controls, and the punctuation that ends a value.
var tokenByte = func() (table [256]uint8) {
	for c := '!'; c <= 0xff; c++ {
		if !strings.ContainsRune("\"',;<>()[]{}\x7f", c) {
			table[c] = 1
		}
	}
	return table
}()

// lane is a stream of payload that lies scattered between frame headers.
type lane struct {
	matcher matcher
	spans   []span // where its unsent bytes are in the buffer, in order
	run     int    // how many of its last bytes to hold back
}

type span struct{ start, end int }

// scan takes buf[start:end] as the lane's next bytes, and masks what is unsent
// of each occurrence that ends there.
func (l *lane) scan(buf []byte, start, end int, last bool) {
	p := buf[start:end]
	if !last { // measured before masking, which depends on the secret
		n := trailingRun(p)
		if n == len(p) {
			n += l.run
		}
		l.run = min(n, maxRun)
	}
	l.matcher.scan(p, last, func(end, length int) {
		fill(p[max(end-length, 0):end])
		for i, left := len(l.spans)-1, length-end; i >= 0 && left > 0; i-- {
			s := l.spans[i]
			fill(buf[max(s.start, s.end-left):s.end])
			left -= s.end - s.start
		}
	})
	switch n := len(l.spans); {
	case last:
	case n > 0 && l.spans[n-1].end == start:
		l.spans[n-1].end = end
	default:
		l.spans = append(l.spans, span{start, end})
	}
}

// holdFrom returns where the held run begins in a buffer of the given size.
func (l *lane) holdFrom(size int) int {
	for i, left := len(l.spans)-1, l.run; i >= 0 && left > 0; i-- {
		s := l.spans[i]
		size = max(s.start, s.end-left)
		left -= s.end - s.start
	}
	return size
}

// sent notes that the first n bytes have left the buffer.
func (l *lane) sent(n int) {
	kept := l.spans[:0]
	for _, s := range l.spans {
		if s.end > n {
			kept = append(kept, span{max(s.start-n, 0), s.end - n})
		}
	}
	l.spans = kept
}

// trailingRun counts the token bytes at the end of p, up to maxRun.
func trailingRun(p []byte) int {
	p = p[max(len(p)-maxRun, 0):]
	i, t := len(p), &tokenByte
	for ; i >= 8; i -= 8 {
		if q := p[i-8 : i]; t[q[0]]&t[q[1]]&t[q[2]]&t[q[3]]&t[q[4]]&t[q[5]]&t[q[6]]&t[q[7]] == 0 {
			break
		}
	}
	for i > 0 && t[p[i-1]] == 1 {
		i--
	}
	return len(p) - i
}
