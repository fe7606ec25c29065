package review_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/postern-proxy/postern/internal/review"
)

func TestCheckFlagsAStateSourceThatIsNotAPinnedRead(t *testing.T) {
	const (
		fromRead = `overrides: {wipe_note: {state_from: get_note}}`
		flagged  = `every call of "wipe_note" would be refused: its state_from`
	)
	for settings, want := range map[string]bool{
		fromRead:                                         false,
		`tools: [get_note], ` + fromRead:                 false,
		`tools: [wipe_note], ` + fromRead:                true,
		`overrides: {wipe_note: {state_from: get_nose}}`: true,
		`overrides: {wipe_note: {state_from: get_note}, get_note: {class: destructive}}`: true,
	} {
		d := newDesk(t, settings, "")
		d.list(getNote, wipeNote)
		d.mustPin("")
		if _, err := review.Check(d.policy); (err != nil) != want || want && !strings.Contains(fmt.Sprint(err), flagged) {
			t.Errorf("%s: got %v", settings, err)
		}
	}
}
