package proxy

import (
	"errors"
	"net/http"

	"github.com/postern-proxy/postern/internal/refusal"
)

// statusClientLeft is logged, and never sent, for a call whose client went away before the answer.
const statusClientLeft = 499

// errClientLeft is the one failure that is not a refusal.
var errClientLeft = errors.New("the client left")

// end tells the sandbox and the log how the call went.
func (c *call) end(err error) {
	c.record.RequestBytes = c.upload.sent.Load()
	if err == nil {
		c.report()
		return
	}
	refused := c.blame(err)
	if refused == nil {
		c.record.Cause = errClientLeft.Error()
		if c.record.Status == 0 {
			c.record.Status = statusClientLeft
		}
	} else {
		c.record.Refuse(refused)
		if c.record.Status == 0 {
			c.refuse(refused)
			c.report()
			return
		}
	}
	c.report()
	// The answer has begun, or nobody is there to read one. A cut must never look complete.
	panic(http.ErrAbortHandler)
}

func (c *call) report() {
	c.record.End()
	c.proxy.observe(&c.record)
}

// blame finds the failure that started it all: a passed deadline, a broken
// upload and a departed client each show up as an error in some other step. It returns nil if the client left.
func (c *call) blame(err error) *refusal.Error {
	if expired := c.watch.expired.Load(); expired != nil {
		return expired
	}
	if c.upload.tooLarge() {
		return c.upload.broken.Load()
	}
	if refused, ok := errors.AsType[*refusal.Error](err); ok && refused.Code.Status() < http.StatusInternalServerError {
		return refused
	}
	if errors.Is(err, errClientLeft) || c.r.Context().Err() != nil {
		return nil
	}
	if broken := c.upload.broken.Load(); broken != nil {
		return broken
	}
	if refused, ok := errors.AsType[*refusal.Error](err); ok {
		return refused
	}
	// The error's own text may quote the origin or the URL.
	return errBrokeOff("the connection ended early or broke the protocol")
}

func (c *call) refuse(refused *refusal.Error) {
	notice := refusal.Notice{Refusal: refused, CallID: c.record.ID.String(), Receipt: c.receipt}
	if c.record.Target.Host.IsValid() {
		notice.Host = c.record.Target.Authority()
	}
	if refused.Code == refusal.SandboxUnknown && c.from.Transparent {
		notice.Status = http.StatusForbidden // a client that knows of no proxy cannot make sense of 407
	}
	if (refused.Code == refusal.DeadlineExceeded || c.watch.expired.Load() != nil) && c.r.ProtoMajor == 1 {
		c.w.Header().Set("Connection", "close") // the watch has set deadlines on it
	}
	if refused.Code == refusal.SandboxUnknown && c.from.Identity != nil {
		c.w.Header().Set("Connection", "close") // only a new connection can be anyone else
	}
	c.record.Status = notice.Write(c.w, c.r.Header.Get("Accept"))
}

func errBrokeOff(cause string) *refusal.Error {
	return &refusal.Error{Code: refusal.OriginBrokeOff, What: "the origin did not give a complete, readable answer", Cause: cause}
}
