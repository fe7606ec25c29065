package stdio

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"strings"

	"github.com/postern-proxy/postern/internal/visible"
)

const readSize = 64 << 10

var errLineTooLong = errors.New("the line is too long")

// readLine returns the next line that is not blank. With errLineTooLong it
// returns the line's start, and the caller must call skipLine.
func readLine(r *bufio.Reader, limit int64) ([]byte, error) {
	var line []byte
	for {
		part, err := r.ReadSlice('\n')
		line = append(line, part...)
		switch {
		case int64(len(bytes.TrimSuffix(line, []byte("\n")))) > limit:
			return line, errLineTooLong
		case errors.Is(err, bufio.ErrBufferFull):
		case len(bytes.TrimSpace(line)) > 0:
			return line, nil
		case err != nil:
			return nil, err
		default:
			line = line[:0]
		}
	}
}

// skipLine drops the rest of a line, and returns its last few bytes. It gives up after limit bytes.
func skipLine(r *bufio.Reader, start []byte, limit int64) (tail []byte, err error) {
	const kept = 256
	for part := start; ; {
		tail = append(tail, part[max(0, len(part)-kept):]...)
		tail = tail[max(0, len(tail)-kept):]
		if bytes.HasSuffix(tail, []byte("\n")) || err != nil && !errors.Is(err, bufio.ErrBufferFull) {
			return tail, nil // the next read reports the end
		}
		if limit -= int64(len(part)); limit < 0 {
			return nil, errLineTooLong
		}
		part, err = r.ReadSlice('\n')
	}
}

// copyHarmless spells out every character that a terminal would obey or hide, and breaks long lines.
// It reads to the end even if it cannot write, so that the writer never blocks.
func copyHarmless(to io.Writer, from io.Reader) {
	for lines := bufio.NewReaderSize(from, readSize); ; {
		line, _, err := lines.ReadLine()
		if err != nil {
			return
		}
		_, _ = io.WriteString(to, visible.Text(strings.ReplaceAll(string(line), "\t", "    "))+"\n")
	}
}
