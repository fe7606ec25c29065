// Package service puts Postern's packages together into a running proxy.
package service

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/postern-proxy/postern/certs"
	"github.com/postern-proxy/postern/internal/admin"
	"github.com/postern-proxy/postern/internal/approval"
	"github.com/postern-proxy/postern/internal/audit"
	"github.com/postern-proxy/postern/internal/fleet"
	"github.com/postern-proxy/postern/internal/hatch"
	"github.com/postern-proxy/postern/internal/signed"
	"github.com/postern-proxy/postern/internal/store"
	"github.com/postern-proxy/postern/internal/telemetry"
	"github.com/postern-proxy/postern/internal/toolgate"
	"github.com/postern-proxy/postern/internal/webhook"
	"github.com/postern-proxy/postern/mitm"
	"github.com/postern-proxy/postern/resolver"
	"github.com/postern-proxy/postern/rules"
	"github.com/postern-proxy/postern/vaultcreds"
)

// Service is a proxy with its CA, credentials, log and metrics.
type Service struct {
	settings    rules.Settings
	authority   *certs.Authority
	credentials *vaultcreds.Reader
	log         *telemetry.Log
	metrics     *telemetry.Metrics
	live        live
	gate        *toolgate.Gate
	store       store.Store
	audit       *audit.Log
	desk        *approval.Desk
	fleet       *fleet.Registry
	controlKeys signed.Keys
	hatch       *hatch.Server
	page        page
	webhook     *webhook.Sender
	leaving     atomic.Bool

	mu    sync.Mutex
	pools []*resolver.Pool // of GateOrigin
}

// Open prepares everything that needs no port. The CA's certificate is on disk when it returns.
func Open(policy *rules.Policy, log *telemetry.Log) (*Service, error) {
	settings := policy.Settings()
	if settings.StateDir == "" {
		_, err := rules.DefaultStateDir()
		return nil, err
	}
	lock, err := readLock(policy)
	if err != nil {
		return nil, err
	}
	metrics := telemetry.NewMetrics()
	credentials, err := openCredentials(policy, metrics)
	if err != nil {
		return nil, err
	}
	shared, err := openStore(settings.Store, credentials)
	if err != nil {
		credentials.Close()
		return nil, err
	}
	authority, err := certs.Open(CAOptions(settings, credentials))
	if err != nil {
		shared.Close()
		credentials.Close()
		return nil, err
	}
	record := audit.Open(settings.StateDir)
	desk := &approval.Desk{Store: shared, Audit: record}
	s := &Service{
		settings: settings, authority: authority, credentials: credentials, log: log, metrics: metrics,
		gate: toolgate.New(shared, lock, desk), store: shared, audit: record, desk: desk,
	}
	s.live.start(policy, lock)
	s.page.recent, s.page.spare = admin.NewRecent(s.Policy), holdSparePort()
	s.metrics.Counter("postern_log_lines_dropped_total", "Log lines lost to a stuck or failing writer.",
		func() float64 { return float64(log.Dropped()) })
	s.measureCA()
	s.openFleet()
	if err := s.startWebhook(); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// Close releases what Open made.
func (s *Service) Close() {
	if s.hatch != nil {
		s.hatch.Close()
	}
	for _, pool := range s.pools {
		pool.Close()
	}
	s.page.spare.close()
	if s.webhook != nil {
		s.webhook.Close()
	}
	s.audit.Close()
	s.store.Close()
	s.authority.Close()
	s.credentials.Close()
}

// Serve runs until ctx is done or a listener fails. It then gives calls in progress the time to drain, and closes the listeners.
func (s *Service) Serve(ctx context.Context, listeners *Listeners, drain time.Duration) error {
	defer listeners.Close()
	calls, pool, err := s.newProxy(listeners.addresses())
	if err != nil {
		return err
	}
	defer pool.Close()
	s.live.follow(calls)
	front := mitm.NewServer(calls, s.authority)
	s.metrics.Gauge("postern_connections", "Open connections from sandboxes.", func() float64 { return float64(front.Open()) })

	// DNS and metrics outlast the drain: calls in progress may still need them.
	background, stopBackground := context.WithCancel(context.WithoutCancel(ctx))
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	var running sync.WaitGroup
	run := func(serve func() error) {
		running.Go(func() {
			if err := serve(); err != nil {
				fail(listenerError{err})
			}
		})
	}
	running.Go(func() { s.fleet.Run(background, calls.Recheck) })
	s.fleet.Settle(ctx)
	if listeners.Proxy != nil {
		run(func() error { return front.ServeProxy(listeners.Proxy) })
	}
	for _, listener := range listeners.Transparent {
		run(func() error { return front.ServeTransparent(listener) })
	}
	if listeners.DNSPackets != nil {
		names := &resolver.DNSServer{Allow: calls.Resolves, Tunnel: calls.TunnelAddress, Answer: s.settings.Listen.DNSAnswer}
		run(func() error { return names.Serve(background, listeners.DNSPackets, listeners.DNSStreams) })
	}
	if listeners.Metrics != nil {
		run(func() error { return serveHTTP(background, listeners.Metrics, s.metrics.Handler(s.isReady)) })
	}
	if listeners.Admin != nil {
		run(func() error { return s.servePage(background, listeners.Admin) })
	}

	<-ctx.Done()
	s.drain(background, front, calls, drain)
	stopBackground()
	running.Wait()
	if failed, ok := errors.AsType[listenerError](context.Cause(ctx)); ok {
		return failed
	}
	return nil
}

// listenerError tells a listener's failure from an ordinary stop.
type listenerError struct{ error }

func (s *Service) observe(r *telemetry.Record) {
	s.metrics.Observe(r)
	s.log.Observe(r)
	s.audit.Observe(r)
	s.page.recent.Observe(r)
}
