package approval

import (
	"context"
	"io"

	"github.com/postern-proxy/postern/internal/budget"
	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/internal/store"
)

// bodyRoom bounds the request bodies that this process holds whole.
var bodyRoom = budget.Size{Each: 32 << 20, Total: 256 << 20}

// waitingRoom bounds the bytes of the calls that are filed, which outlast their requests.
var waitingRoom = budget.Size{Each: 64 << 20, Total: 256 << 20}

// smallCall always has room, so that large ones cannot crowd out the usual kind.
const smallCall = 64 << 10

var errNoRoom = &refusal.Error{Code: refusal.RateLimited, What: "this call did not run: too many large calls are being held at once"}

// keep stores the detail of a call whose summary is filed. That came first, so racing calls count each other.
func (d *Desk) keep(ctx context.Context, f filed, detail []byte) error {
	if f.Size > smallCall {
		all, err := d.all(ctx)
		if err != nil {
			return err
		}
		if !f.fitsAmong(all) {
			return errNoRoom
		}
	}
	return d.Store.Put(ctx, f.shelf(), store.Entries{string(f.Digest): detail}, pendingLifetime)
}

func (f filed) fitsAmong(all []filed) bool {
	var own, total int
	for _, other := range all {
		if other.Status == Denied || other.Size <= smallCall {
			continue
		}
		// A call whose route allows more than a caller's share takes all of that share.
		size := min(other.Size, waitingRoom.Each)
		if total += size; other.Caller == f.Caller {
			own += size
		}
	}
	return own <= waitingRoom.Each && total <= waitingRoom.Total
}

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
