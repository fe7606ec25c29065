package approval

import (
	"io"

	"github.com/postern-proxy/postern/internal/budget"
	"github.com/postern-proxy/postern/internal/refusal"
)

// bodyRoom bounds the request bodies that this process holds whole.
var bodyRoom = budget.Size{Each: 32 << 20, Total: 256 << 20}

var errNoRoom = &refusal.Error{Code: refusal.RateLimited, What: "this call did not run: too many large calls are being held at once"}

// Admit returns a body that fails with a refusal once too many bytes are held.
// Bytes count from when they arrive until Close, so a stalled upload takes no room that it does not fill.
func (d *Desk) Admit(caller string, body io.Reader) io.ReadCloser {
	return &admitted{room: &d.room, caller: caller, body: body}
}

type admitted struct {
	room   *budget.Room
	caller string
	body   io.Reader
	taken  int
}

func (a *admitted) Read(p []byte) (int, error) {
	n, err := a.body.Read(p)
	// A body whose own limit is above a caller's share takes all of that share.
	counted := min(n, bodyRoom.Each-a.taken)
	if !a.room.Take(bodyRoom, a.caller, counted) {
		return 0, errNoRoom
	}
	a.taken += counted
	return n, err
}

func (a *admitted) Close() error {
	a.room.Give(a.caller, a.taken)
	a.taken = 0
	return nil
}
