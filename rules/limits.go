package rules

import (
	"cmp"
	"fmt"
	"time"

	"github.com/dustin/go-humanize"
)

// Limits bound one call.
type Limits struct {
	// Timeout covers the whole call.
	Timeout time.Duration
	// Idle is the longest time in which no byte moves either way. Zero leaves that to Timeout.
	Idle time.Duration
	// Request and Response count body bytes, the response's after decoding.
	Request, Response int64
}

func (l Limits) String() string {
	return fmt.Sprintf("%s, %s up, %s down", l.Timeout, humanize.IBytes(uint64(l.Request)), humanize.IBytes(uint64(l.Response)))
}

type limitsConfig struct {
	Timeout  duration `yaml:"timeout"`
	Idle     duration `yaml:"idle"`
	Request  size     `yaml:"request"`
	Response size     `yaml:"response"`
	Quota
}

// over fills what c leaves out from base.
func (c limitsConfig) over(base limitsConfig) limitsConfig {
	return limitsConfig{
		cmp.Or(c.Timeout, base.Timeout), cmp.Or(c.Idle, base.Idle), cmp.Or(c.Request, base.Request), cmp.Or(c.Response, base.Response),
		c.Quota.over(base.Quota),
	}
}

func (c limitsConfig) compile() Limits {
	c = c.over(limitsConfig{Timeout: duration(30 * time.Second), Request: 8 << 20, Response: 8 << 20})
	return Limits{time.Duration(c.Timeout), time.Duration(c.Idle), int64(c.Request), int64(c.Response)}
}
