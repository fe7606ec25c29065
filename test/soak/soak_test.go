//go:build soak

// Package soak runs mixed traffic through the postern binary while secrets rotate, the config reloads and Vault restarts.
package soak

import (
	"cmp"
	"context"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/postern-proxy/postern/test/rig"
)

const (
	// A round is this many beats. Each beat rotates a secret, and sends one burst from each caller.
	beats = 40
	beat  = 375 * time.Millisecond
	round = beats * beat

	// net/http keeps a closed HTTP/2 connection's buffers until its ping timer fires, which resolver sets.
	pingAfter = 30 * time.Second
)

func TestSoak(t *testing.T) {
	length, err := time.ParseDuration(cmp.Or(os.Getenv("SOAK"), "10m"))
	if err != nil || length < 2*round {
		t.Fatalf("SOAK must be a duration of at least %s", 2*round)
	}
	s := startSite(t)
	defer func() { t.Log("\n" + s.ledger.String()) }()
	begun := time.Now()
	s.runRound()
	early := s.quiet()
	for done := round; done < length && !t.Failed(); done += round {
		s.runRound()
	}
	late := s.quiet()
	t.Logf("early %+v, late %+v, %.0f s of the proxy's CPU in %s",
		early, late, s.proxy.Metric("process_cpu_seconds_total"), time.Since(begun).Round(time.Second))
	rig.Check(t, checkGrowth(early, late))
	for _, kind := range kinds {
		rig.Equal(t, "some "+kind.name+" succeeded", s.ledger.total("call: "+kind.name) > 0, true)
	}
	s.proxy.Stop()
}

func (s *site) runRound() {
	ctx, stop := context.WithCancel(s.t.Context())
	var running sync.WaitGroup
	defer running.Wait()
	defer stop()
	for _, c := range s.callers {
		c.handle = c.agent.Handle("get_note") // handles expire
		running.Go(func() { c.run(ctx) })
	}
	ticker := time.NewTicker(beat)
	defer ticker.Stop()
	for n := 0; n < beats && !s.t.Failed(); n++ {
		<-ticker.C
		s.rotate(owners[n%len(owners)])
		if n%8 == 4 {
			s.reload()
		}
		if n == beats/2 {
			s.restartVault()
		}
	}
}

// quiet returns the least that the proxy holds with no call open.
func (s *site) quiet() usage {
	for _, c := range s.callers {
		c.client.CloseIdleConnections()
	}
	s.reload() // closes the changed routes' pools
	time.Sleep(pingAfter + 2*time.Second)
	least := s.usage()
	// Scrapes make garbage. Two collections empty every sync.Pool, and a third may have been under way.
	const collections = "go_gc_duration_seconds_count"
	enough, giveUp := s.proxy.Metric(collections)+3, time.Now().Add(4*rig.Patience)
	for done := false; !done; {
		if time.Now().After(giveUp) {
			s.t.Fatal("the proxy collects no garbage")
		}
		done = s.proxy.Metric(collections) >= enough
		now := s.usage()
		least = usage{min(least.Goroutines, now.Goroutines), min(least.Descriptors, now.Descriptors), min(least.HeapKiB, now.HeapKiB)}
	}
	return least
}

func (s *site) usage() usage {
	return usage{
		Goroutines:  int(s.proxy.Metric("go_goroutines")),
		Descriptors: int(s.proxy.Metric("process_open_fds")),
		HeapKiB:     int(s.proxy.Metric("go_memstats_heap_alloc_bytes")) >> 10,
	}
}
