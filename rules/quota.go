package rules

import (
	"cmp"
	"errors"
	"strconv"
	"strings"
	"time"
)

// Quota bounds how much one sandbox calls. The zero Quota bounds nothing.
type Quota struct {
	Rate Rate `yaml:"rate,filled" json:"rate,omitzero"`
	// Concurrency is the most calls in progress at once.
	Concurrency Count `yaml:"concurrency,filled" json:"concurrency,omitzero"`
}

func (q Quota) over(base Quota) Quota {
	return Quota{cmp.Or(q.Rate, base.Rate), cmp.Or(q.Concurrency, base.Concurrency)}
}

// Rate allows Calls in each Period, all at once or spread out.
type Rate struct {
	Calls  int
	Period time.Duration
}

var periods = map[string]time.Duration{
	"s": time.Second, "sec": time.Second, "second": time.Second, "m": time.Minute, "min": time.Minute, "minute": time.Minute,
	"h": time.Hour, "hour": time.Hour, "d": 24 * time.Hour, "day": 24 * time.Hour,
}

// UnmarshalText reads a rate such as 50/s, 1000/h or 5/10s.
func (r *Rate) UnmarshalText(text []byte) error {
	calls, per, _ := strings.Cut(strings.ToLower(strings.ReplaceAll(string(text), " ", "")), "/")
	n, err := strconv.ParseUint(calls, 10, 30)
	period := periods[per]
	if period == 0 {
		period, _ = time.ParseDuration(per)
	}
	if err != nil || n == 0 || period < time.Millisecond || period > 366*periods["day"] {
		return errors.New("expected a whole number of calls and a time, such as 50/s, 1000/h or 5/10s")
	}
	*r = Rate{int(n), period}
	return nil
}

// MarshalText is the form that UnmarshalText reads.
func (r Rate) MarshalText() ([]byte, error) { return []byte(r.String()), nil }

func (r Rate) String() string {
	for _, unit := range []string{"s", "m", "h", "d"} {
		if r.Period == periods[unit] {
			return strconv.Itoa(r.Calls) + "/" + unit
		}
	}
	return strconv.Itoa(r.Calls) + "/" + r.Period.String()
}

// Count is a number of calls.
type Count uint32

// UnmarshalText refuses zero, which a Quota would take for no limit.
func (c *Count) UnmarshalText(text []byte) error {
	n, err := strconv.ParseUint(string(text), 10, 31)
	if *c = Count(n); err != nil || n == 0 {
		return errors.New("expected a whole number above zero")
	}
	return nil
}

// UnmarshalJSON takes a number, as JSON writes one.
func (c *Count) UnmarshalJSON(text []byte) error { return c.UnmarshalText(text) }

// Quota is what the caller may do over all its routes.
func (c Caller) Quota() Quota { return c.sandbox.quota }

// Quota is what each sandbox may do on the routes of this name.
func (r *Route) Quota() Quota { return r.quota }
