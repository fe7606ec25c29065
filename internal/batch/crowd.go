package batch

import (
	"sync/atomic"
	"time"
)

// crowded is the gap between arrivals below which others are probably waiting for a core.
const crowded = 200 * time.Microsecond

var epoch = time.Now()

// Crowd tells whether a place in the code is busy enough for a goroutine to
// gain by letting the others run. When it is not, that would just add latency. The zero value is ready to use.
type Crowd struct {
	latest atomic.Int64 // arrival, as time since epoch
}

// Arrive reports whether the arrival before this one was a moment ago.
func (c *Crowd) Arrive() bool {
	now := int64(time.Since(epoch))
	gap := time.Duration(now - c.latest.Load())
	if gap > crowded/4 { // most arrivals then leave the cache line shared between cores
		c.latest.Store(now)
	}
	return gap <= crowded
}
