//go:build soak

package soak

import (
	"fmt"
	"maps"
	"slices"
	"sync"
	"testing"
)

// ledger counts what happened, and fails the test for what must not.
type ledger struct {
	t      *testing.T
	mu     sync.Mutex
	counts map[string]int
}

func newLedger(t *testing.T) *ledger { return &ledger{t: t, counts: map[string]int{}} }

func (l *ledger) count(event string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.counts[event]++
}

func (l *ledger) total(event string) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.counts[event]
}

func (l *ledger) check(what string, err error) {
	if err == nil {
		return
	}
	const failure, shown = "FAILURE", 20
	if l.count(failure); l.total(failure) <= shown {
		l.t.Errorf("%s: %v", what, err)
	}
}

func (l *ledger) String() (table string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, event := range slices.Sorted(maps.Keys(l.counts)) {
		table += fmt.Sprintf("%8d  %s\n", l.counts[event], event)
	}
	return table
}
