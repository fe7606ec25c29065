package toolgate

import (
	"io"

	"github.com/postern-proxy/postern/internal/budget"
	"github.com/postern-proxy/postern/internal/mcp"
	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/internal/tools"
)

// The gate holds each message whole. These bound them all together, by mcp.Weight.

// newCallRoom is for what a call keeps until it ends. A call that finds no room is refused, as it has not run.
func newCallRoom() *budget.Ledger {
	return &budget.Ledger{Size: budget.Size{Each: 64 << 20, Total: 192 << 20}, Reserve: budget.Size{Each: 8 << 20, Total: 32 << 20}}
}

// newAnswerRoom is for answers. They wait for room, unread, since a tool that has run may not be run again.
func newAnswerRoom() *budget.Ledger {
	return &budget.Ledger{Size: budget.Size{Each: 32 << 20, Total: 128 << 20}, Reserve: budget.Size{Each: 8 << 20, Total: 32 << 20}, Overdrafts: 4}
}

// keep counts weight bytes as held by the call, in place of what was counted before.
func (x *exchange) keep(weight int) error {
	if !x.kept.Take(weight) {
		return &refusal.Error{Code: refusal.RateLimited, What: "this call did not run: too many large calls are being held at once"}
	}
	return nil
}

// makeRoomFor waits for room to describe tools, each so many times over.
func (x *exchange) makeRoomFor(described []*tools.Tool, copies int) error {
	const entry = 1 << 10 // a card and its handle
	weight := 0
	for _, tool := range described {
		weight += entry + copies*mcp.TextWeight(tool.Size)
	}
	if weight < budget.Small {
		return nil
	}
	ctx, cancel := x.timed(x.route.Limits().Timeout)
	defer cancel()
	return blame(ctx, x.link.room.Await(ctx, weight))
}

// readWhole reads one byte more than limit at most, and tells hold the weight of its text as that grows.
func readWhole(r io.Reader, limit int64, hold func(weight int) error) ([]byte, error) {
	return io.ReadAll(&weighed{LimitedReader: io.LimitedReader{R: r, N: limit + 1}, hold: hold})
}

type weighed struct {
	io.LimitedReader
	hold func(weight int) error
	size int
}

func (w *weighed) Read(p []byte) (int, error) {
	n, err := w.LimitedReader.Read(p)
	w.size += n
	if err := w.hold(mcp.TextWeight(w.size)); err != nil {
		return n, err
	}
	return n, err
}
