package service

import (
	"context"
	"time"

	"github.com/postern-proxy/postern/mitm"
	"github.com/postern-proxy/postern/proxy"
)

// lastWord is how long the calls that a drain cuts have to deliver their refusal.
const lastWord = time.Second

// FailReadiness has /readyz fail from now on, while calls are still served.
func (s *Service) FailReadiness() { s.leaving.Store(true) }

func (s *Service) isReady() bool { return !s.leaving.Load() }

// drain closes the listeners, ends what would only wait, and gives the other calls until limit.
func (s *Service) drain(ctx context.Context, front *mitm.Server, calls *proxy.Proxy, limit time.Duration) {
	s.FailReadiness()
	s.gate.Drain()
	s.desk.Drain()
	defer time.AfterFunc(limit, calls.CutAll).Stop()
	ctx, cancel := context.WithTimeout(ctx, limit+lastWord)
	defer cancel()
	_ = front.Shutdown(ctx) // calls that it had to cut are in the log
}
