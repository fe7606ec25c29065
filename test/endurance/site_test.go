//go:build endurance && linux

// Package endurance overloads the postern binary on loopback. In each case memory stays under a cap,
// another sandbox is served, and all returns to base. Run it with `make endurance`.
package endurance

import (
	"fmt"
	"os"
	"regexp"
	"strconv"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/postern-proxy/postern/test/rig"
)

const (
	mib       = 1 << 20
	memoryCap = 600 * mib
	// patient are limits that no case reaches.
	patient = "limits: {timeout: 5m, request: 1GiB, response: 1GiB}"
)

// site is a proxy under watch.
type site struct {
	*rig.Proxy
	t    *testing.T
	calm *rig.Origin // what the bystander calls
	peak atomic.Int64
	most atomic.Int64 // the cap on peak

	goroutines, files, heap float64 // at base
}

func start(t *testing.T, lab *rig.Lab, routes string) *site {
	calm := lab.Origin("calm.example.com", nil)
	return watch(t, lab.Start("routes:\n"+calm.Route(lab.Key())+routes), calm)
}

// watch notes the base, and kills the proxy as soon as it passes the cap.
func watch(t *testing.T, proxy *rig.Proxy, calm *rig.Origin) *site {
	s := &site{Proxy: proxy, t: t, calm: calm}
	s.most.Store(memoryCap)
	s.wantServed()
	s.goroutines, s.files, s.heap = s.Metric("go_goroutines"), s.Metric("process_open_fds"), s.liveHeap()
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		for ; t.Context().Err() == nil; time.Sleep(20 * time.Millisecond) {
			if most := s.most.Load(); s.notePeak() > most {
				t.Errorf("postern passed the cap of %d MiB", most/mib)
				_ = syscall.Kill(s.PID(), syscall.SIGKILL)
				return
			}
		}
	}()
	t.Cleanup(func() { <-stopped })
	return s
}

func (s *site) notePeak() int64 {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", s.PID()))
	if match := peakLine.FindSubmatch(status); match != nil {
		kib, _ := strconv.ParseInt(string(match[1]), 10, 64)
		s.peak.Store(kib << 10)
	}
	return s.peak.Load()
}

var peakLine = regexp.MustCompile(`VmHWM:\s+(\d+) kB`)

var loadLines = regexp.MustCompile(`(?m)^(postern_connections|go_goroutines|process_open_fds|go_memstats_heap_alloc_bytes) .*`)

func (s *site) liveHeap() float64 { return s.Metric("go_memstats_heap_alloc_bytes") }

// bystander is a sandbox that takes no part in any overload.
func (s *site) bystander(v rig.Version) *rig.Client { return s.ClientFrom(v, "127.0.0.200") }

func (s *site) wantServed() {
	s.t.Helper()
	for _, v := range []rig.Version{rig.HTTP1, rig.HTTP2} {
		client := s.bystander(v)
		client.Get(s.calm.URL).Want(200, "ok")
		client.HTTP.CloseIdleConnections()
	}
}

// wantBase waits until all is as it was, but for so many connections to origins that may stay in the pool.
func (s *site) wantBase(pooled float64) {
	s.t.Helper()
	const slack, heapSlack = 8, 48 * mib
	defer func() {
		if s.t.Failed() && s.notePeak() <= s.most.Load() {
			s.t.Log(loadLines.FindAllString(s.Page("/metrics"), -1))
		}
	}()
	rig.Eventually(s.t, "sockets and goroutines to return to base", func() bool {
		time.Sleep(50 * time.Millisecond)
		return s.Metric("postern_connections") == 0 &&
			s.Metric("go_goroutines") <= s.goroutines+slack+pooled && s.Metric("process_open_fds") <= s.files+slack+pooled
	})
	// An idle process collects only every two minutes. Each scrape leaves garbage, which brings that forward.
	var heap float64
	rig.Eventually(s.t, "the heap to return to base", func() bool {
		for range 20 {
			s.Page("/metrics")
		}
		heap = s.liveHeap()
		return heap <= s.heap+heapSlack
	})
	s.wantServed()
	s.t.Logf("peak RSS %d MiB; heap %.0f MiB before, %.0f MiB after", s.notePeak()/mib, s.heap/mib, heap/mib)
}

// awaitStill waits until a count has stopped moving.
func (s *site) awaitStill(what string, count *atomic.Int64) {
	s.t.Helper()
	rig.Eventually(s.t, what, func() bool {
		before := count.Load()
		time.Sleep(500 * time.Millisecond)
		return before > 0 && count.Load() == before
	})
}
