//go:build linux

package main

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"
)

const (
	warmUp = 250 * time.Millisecond
	settle = time.Second
)

// A trial is one freshly started proxy, ready to be measured.
type trial struct {
	client   client
	pid      int
	duration time.Duration
	lab      *lab
}

// cpuPerCall measures the proxy's CPU time for one call, in microseconds.
func cpuPerCall(load workload) measure {
	return func(ctx context.Context, t trial) (float64, error) {
		callers, err := load(ctx, t.client)
		if err != nil {
			return 0, err
		}
		if _, err := repeat(ctx, callers, warmUp); err != nil {
			return 0, err
		}
		proxy, err := familyOf(t.pid)
		if err != nil {
			return 0, err
		}
		return proxy.cpuPerUnit(func() (int64, error) { return repeat(ctx, callers, t.duration) })
	}
}

// cpuPerUnit does some work, and divides the microseconds that it cost f by the units that it counted.
func (f family) cpuPerUnit(work func() (units int64, err error)) (float64, error) {
	// No call is in flight at either reading, so the time belongs to exactly the calls counted.
	before, beforeErr := f.cpuTime()
	units, workErr := work()
	after, afterErr := f.cpuTime()
	return float64((after - before).Microseconds()) / float64(units), errors.Join(workErr, beforeErr, afterErr)
}

// per divides the cost of a call by the units in it.
func per(units float64, m measure) measure {
	return func(ctx context.Context, t trial) (float64, error) {
		perCall, err := m(ctx, t)
		return perCall / units, err
	}
}

// repeat runs the callers side by side, each at least once and until d has passed, and counts the calls.
func repeat(ctx context.Context, callers []caller, d time.Duration) (int64, error) {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	end := time.Now().Add(d)
	var calls atomic.Int64
	var running sync.WaitGroup
	for _, call := range callers {
		running.Go(func() {
			for more := true; more; more = ctx.Err() == nil && time.Now().Before(end) {
				if err := call(); err != nil {
					fail(err)
				}
				calls.Add(1)
			}
		})
	}
	running.Wait()
	return calls.Load(), context.Cause(ctx)
}

// memoryPerConnection measures how many KiB the proxy's resident set grows for each connection that
// has made one call and stays open.
func memoryPerConnection(count int) measure {
	return func(ctx context.Context, t trial) (float64, error) {
		// The first call pays for what all connections share: code, the leaf, the origin's connection.
		if _, err := openIdle(ctx, t.client, 1); err != nil {
			return 0, err
		}
		proxy, err := familyOf(t.pid)
		if err != nil {
			return 0, err
		}
		before, beforeErr := proxy.residentKiB()
		conns, err := openIdle(ctx, t.client, count)
		if err != nil {
			return 0, err
		}
		time.Sleep(settle)
		after, afterErr := proxy.residentKiB()
		// A proxy that hung up on its oldest connections would look frugal.
		return float64(after-before) / float64(count), errors.Join(beforeErr, afterErr, conns[0].get(smallPage))
	}
}

func openIdle(ctx context.Context, c client, count int) ([]*connection, error) {
	conns := make([]*connection, count)
	for i := range conns {
		conn, err := c.open(ctx)
		if err != nil {
			return nil, err
		}
		if err := conn.get(smallPage); err != nil {
			return nil, err
		}
		conns[i] = conn
	}
	return conns, nil
}
