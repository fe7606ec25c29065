package approval

import (
	"io"
	"sync"

	"github.com/postern-proxy/postern/internal/refusal"
)

const (
	roomEach  = 32 << 20
	roomTotal = 256 << 20
)

var errNoRoom = &refusal.Error{Code: refusal.RateLimited, What: "this call did not run: too many large calls are being held for a person"}

// room counts the bytes of the bodies that this process holds, in all and by caller.
type room struct {
	mu    sync.Mutex
	total int
	each  map[string]int
}

// change takes n more bytes, if there is room for them, or gives some back.
func (r *room) change(caller string, n int) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.total+n > roomTotal || r.each[caller]+n > roomEach {
		return false
	}
	if r.each == nil {
		r.each = map[string]int{}
	}
	r.total += n
	if r.each[caller] += n; r.each[caller] == 0 {
		delete(r.each, caller)
	}
	return true
}

// Admit returns a body that fails with a refusal once too many bytes are held.
// Bytes count from when they arrive until Close, so a stalled upload takes no room that it does not fill.
func (d *Desk) Admit(caller string, body io.Reader) io.ReadCloser {
	return &admitted{room: &d.room, caller: caller, body: body}
}

type admitted struct {
	room   *room
	caller string
	body   io.Reader
	taken  int
}

func (a *admitted) Read(p []byte) (int, error) {
	n, err := a.body.Read(p)
	if !a.room.change(a.caller, n) {
		return 0, errNoRoom
	}
	a.taken += n
	return n, err
}

func (a *admitted) Close() error {
	a.room.change(a.caller, -a.taken)
	a.taken = 0
	return nil
}
