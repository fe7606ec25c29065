package service

import (
	"context"
	"fmt"
	"os"
	"sync/atomic"
	"time"

	"github.com/postern-proxy/postern/internal/filestamp"
	"github.com/postern-proxy/postern/rules"
)

const (
	pollInterval = 200 * time.Millisecond
	// quietPolls is how many polls in a row must find changed files alike before they are read.
	quietPolls = 5
)

// Reloader follows a config file and its lock. It polls, which sees an edit in place, a
// rename and a swapped symlink alike, on any file system.
type Reloader struct {
	config, lock string
	read         stamps // of the files as they were last read, whether or not they were accepted

	succeeded, failed atomic.Int64
	lastFailed        atomic.Bool
}

type stamps [2]filestamp.Stamp

// NewReloader notes the state of the files. Call it before they are first read, so that no change is missed.
func NewReloader(config string) *Reloader {
	r := &Reloader{config: config, lock: rules.LockFileOf(config)}
	r.read = r.stamps()
	return r
}

func (r *Reloader) stamps() stamps { return stamps{filestamp.Of(r.config), filestamp.Of(r.lock)} }

// Start reloads s whenever the files have changed and settled, or asked receives, until ctx is done.
func (r *Reloader) Start(ctx context.Context, s *Service, asked <-chan os.Signal) {
	s.metrics.Info("postern_policy_info", "The hash of the policy and pins in force.", "hash", func() string { return *s.live.hash.Load() })
	s.metrics.Counter("postern_reloads_total", "Reloads, failed ones included.", func() float64 { return float64(r.succeeded.Load() + r.failed.Load()) })
	s.metrics.Counter("postern_reload_failures_total", "Reloads that changed nothing.", func() float64 { return float64(r.failed.Load()) })
	s.metrics.Gauge("postern_last_reload_successful", "0 if the files on disk were refused, and otherwise 1.", func() float64 {
		if r.lastFailed.Load() {
			return 0
		}
		return 1
	})
	go r.run(ctx, s, asked)
}

func (r *Reloader) run(ctx context.Context, s *Service, asked <-chan os.Signal) {
	poll := time.NewTicker(pollInterval)
	defer poll.Stop()
	seen, quiet, owed := r.read, 0, false
	for {
		signaled := false
		select {
		case <-ctx.Done():
			return
		case <-asked:
			signaled, owed = true, true
		case <-poll.C:
			quiet++
		}
		if now := r.stamps(); now != seen {
			seen, quiet = now, 0
		}
		if due := signaled || quiet >= quietPolls && (owed || seen != r.read); !due {
			continue
		}
		if filestamp.BeingWritten(r.config) || filestamp.BeingWritten(r.lock) {
			if signaled || quiet == quietPolls {
				fmt.Fprintln(os.Stderr, "postern: the reload waits: a program has the config or its lock open for writing")
			}
			continue
		}
		owed = !r.reload(s, seen)
	}
}

// reload returns false, and reports nothing, if the files changed while they were read.
func (r *Reloader) reload(s *Service, before stamps) bool {
	// A pipe gave its content once, and opening it again could block.
	next, err := candidate{}, fmt.Errorf("%s is missing, or not a regular file", r.config)
	if before[0] != (filestamp.Stamp{}) {
		next, err = s.prepare(r.config)
	}
	if r.stamps() != before {
		return false
	}
	r.read = before
	if err != nil {
		fmt.Fprintln(os.Stderr, "postern: reload failed, and the last good policy stays:", err)
		r.lastFailed.Store(true)
		r.failed.Add(1)
		return true
	}
	hash := s.install(next)
	Warn(next.policy)
	fmt.Fprintln(os.Stderr, "postern: reloaded; the policy's hash is", hash)
	r.lastFailed.Store(false)
	r.succeeded.Add(1)
	return true
}

// Warn prints a policy's warnings.
func Warn(policy *rules.Policy) {
	for _, warning := range policy.Warnings() {
		fmt.Fprintln(os.Stderr, "postern: warning:", warning)
	}
}
