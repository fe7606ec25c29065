package learn

import (
	"fmt"
	"slices"
	"time"

	"github.com/postern-proxy/postern/internal/draft"
	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/rules"
)

// demand is the most that a call took of one limit, and whether one was stopped before it had shown all that it needs.
type demand struct {
	seen    int64
	unknown bool
}

// limit describes one key under a route's limits, in bytes or microseconds.
type limit struct {
	key  string
	unit int64
	name string // of the unit
	// guess stands in for the size of a call that was cut, which the log cannot know.
	guess, ceiling int64
	read           func(*line) (seen int64, unknown bool)
	current        func(rules.Limits) int64
}

const minute = int64(time.Minute / time.Microsecond)

var limits = [...]limit{
	{
		key: "timeout", unit: minute, name: "m", guess: 10 * minute, ceiling: 24 * 60 * minute,
		read: func(l *line) (int64, bool) {
			return l.Microseconds, l.answerUnseen() || l.Refusal == refusal.RequestTooLarge
		},
		current: func(l rules.Limits) int64 { return l.Timeout.Microseconds() },
	},
	{
		key: "request", unit: 1 << 20, name: "MiB", guess: 1 << 30, ceiling: 1 << 40,
		read:    func(l *line) (int64, bool) { return l.RequestBytes, l.Refusal == refusal.RequestTooLarge },
		current: func(l rules.Limits) int64 { return l.Request },
	},
	{
		key: "response", unit: 1 << 20, name: "MiB", guess: 1 << 30, ceiling: 1 << 40,
		read:    func(l *line) (int64, bool) { return l.ResponseBytes, l.answerUnseen() },
		current: func(l rules.Limits) int64 { return l.Response },
	},
}

// answerUnseen reports whether a rule ended the call before the last of its answer. That
// hides both the answer's size and its time, whichever rule it was.
func (l *line) answerUnseen() bool {
	return l.Refusal == refusal.ResponseTooLarge || l.Refusal == refusal.RedirectNotAllowed && l.RedirectTo != "" ||
		l.Refusal == refusal.DeadlineExceeded && l.Key != "routes[].limits.idle"
}

// raise gives route the limits that leave twice the room that its calls took, where
// the routes that they may have gone by do not.
func (u *usage) raise(route *draft.Route, taken []*rules.Route) {
	for i, limit := range limits {
		var all []int64
		for _, r := range taken {
			all = append(all, limit.current(r.Limits()))
		}
		have, want, why := slices.Max(all), 2*u.demands[i].seen, "a call took more than half of it"
		if u.demands[i].unknown {
			have, want, why = slices.Min(all), max(want, limit.guess), "a call was stopped early, so the new value is a guess"
		}
		if want = min(want, limit.ceiling); want > have {
			units := (want + limit.unit - 1) / limit.unit
			route.Limits = append(route.Limits, draft.Limit{Key: limit.key, Value: fmt.Sprint(units, limit.name)})
			route.Comments = append(route.Comments, fmt.Sprintf("Raised limits.%s: %s.", limit.key, why))
		}
	}
}
