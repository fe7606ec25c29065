package audit

import (
	"bufio"
	"errors"
	"fmt"
	"io"
)

// Report is what Verify found in a record that holds.
type Report struct {
	Head
	// Torn is true if the last line is incomplete, as a crash can leave it. Nothing was sent on the strength of such a line.
	Torn bool `json:"torn"`
}

// Verify checks a whole record. If anchor is set, it is the hash of an entry
// that the record must still hold: a chain alone cannot show that its end was cut off or written anew.
func Verify(r io.Reader, anchor string) (Report, error) {
	var report Report
	lines := bufio.NewReaderSize(r, maxLine)
	for anchored := anchor == ""; ; {
		line, err := lines.ReadSlice('\n')
		switch {
		case errors.Is(err, io.EOF) && !anchored:
			return report, fmt.Errorf("no entry has the hash %.64q: the record was cut short or written anew", anchor)
		case errors.Is(err, io.EOF):
			report.Torn = len(line) > 0
			return report, nil
		case errors.Is(err, bufio.ErrBufferFull):
			err = errors.New("it is not an audit entry")
		case err == nil:
			err = report.follow(line)
		}
		if err != nil {
			return report, fmt.Errorf("line %d: %w", report.Seq+1, err)
		}
		anchored = anchored || report.Hash == anchor
	}
}

func (h *Head) follow(line []byte) error {
	next, hash, err := parseLine(line)
	switch {
	case err != nil:
		return err
	case next.Seq != h.Seq+1:
		return fmt.Errorf("it holds entry %d: entries are missing or out of order", next.Seq)
	case next.Prev != h.Hash:
		return errors.New("it does not follow from the line before: one of them was replaced")
	}
	*h = Head{next.Seq, hash}
	return nil
}
