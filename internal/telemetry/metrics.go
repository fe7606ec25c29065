package telemetry

import (
	"net/http"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"
)

// Metrics are labelled by route, stage and code: never by anything that a client chose.
type Metrics struct {
	registry *prometheus.Registry
	calls    *prometheus.CounterVec
	bytes    *prometheus.CounterVec
	refusals *prometheus.CounterVec
	dropped  *prometheus.CounterVec
	duration prometheus.Observer
	stages   [stageCount]prometheus.Observer
	routes   sync.Map // route name -> *routeCounters, as a lookup by label costs more than the count

	vaultTime   *prometheus.HistogramVec
	vaultErrors *prometheus.CounterVec
}

type routeCounters struct{ calls, sent, received prometheus.Counter }

// NewMetrics returns metrics in a registry of their own.
func NewMetrics() *Metrics {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	factory := promauto.With(registry)
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return factory.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
	}
	histogram := func(name, help string, labels ...string) *prometheus.HistogramVec {
		buckets := prometheus.ExponentialBuckets(0.0001, 4, 12)
		return factory.NewHistogramVec(prometheus.HistogramOpts{Name: name, Help: help, Buckets: buckets}, labels)
	}
	m := &Metrics{
		registry: registry,
		calls:    counter("postern_calls_total", "Calls, refused ones included.", "route"),
		bytes:    counter("postern_body_bytes_total", "Body bytes passed on.", "route", "direction"),
		refusals: counter("postern_refusals_total", "Refused calls.", "route", "stage", "code"),
		dropped:  counter("postern_turned_away_total", "Connections and DNS names refused before any call.", "event", "code"),
		duration: histogram("postern_call_seconds", "Time that calls took.").WithLabelValues(),

		vaultTime:   histogram("postern_vault_request_seconds", "Time that requests to Vault took.", "operation"),
		vaultErrors: counter("postern_vault_errors_total", "Requests to Vault that failed.", "operation"),
	}
	stages := histogram("postern_stage_seconds", "Time that calls spent in each stage.", "stage")
	for stage, name := range stageNames {
		m.stages[stage] = stages.WithLabelValues(name)
	}
	return m
}

// Observe counts a record.
func (m *Metrics) Observe(r *Record) {
	if r.Event != Call {
		m.dropped.WithLabelValues(string(r.Event), string(r.Refusal)).Inc()
		return
	}
	route := m.route(r.Route)
	route.calls.Inc()
	route.sent.Add(float64(r.RequestBytes))
	route.received.Add(float64(r.ResponseBytes))
	if r.Refusal != "" {
		m.refusals.WithLabelValues(r.Route, r.Stage.String(), string(r.Refusal)).Inc()
	}
	m.duration.Observe(r.Duration.Seconds())
	for stage, took := range r.Stages {
		if took > 0 {
			m.stages[stage].Observe(took.Seconds())
		}
	}
}

// ObserveVault counts a request to Vault.
func (m *Metrics) ObserveVault(operation string, took time.Duration, failed bool) {
	m.vaultTime.WithLabelValues(operation).Observe(took.Seconds())
	if failed {
		m.vaultErrors.WithLabelValues(operation).Inc()
	}
}

func (m *Metrics) route(name string) *routeCounters {
	cached, _ := m.routes.Load(name)
	counters, ok := cached.(*routeCounters)
	if !ok {
		counters = &routeCounters{
			m.calls.WithLabelValues(name), m.bytes.WithLabelValues(name, "request"), m.bytes.WithLabelValues(name, "response"),
		}
		m.routes.Store(name, counters)
	}
	return counters
}

// Gauge publishes a value that is read at each scrape.
func (m *Metrics) Gauge(name, help string, value func() float64) {
	m.registry.MustRegister(prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, value))
}

// Counter is Gauge for a value that never falls.
func (m *Metrics) Counter(name, help string, value func() float64) {
	m.registry.MustRegister(prometheus.NewCounterFunc(prometheus.CounterOpts{Name: name, Help: help}, value))
}

// Info publishes a text that is read at each scrape, as the label of a gauge that is always 1.
func (m *Metrics) Info(name, help, label string, text func() string) {
	desc := prometheus.NewDesc(name, help, []string{label}, nil)
	m.registry.MustRegister(prometheus.CollectorFunc(func(into chan<- prometheus.Metric) {
		into <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, 1, text())
	}))
}

// Handler serves /metrics, /healthz and /readyz.
func (m *Metrics) Handler(ready func() bool) http.Handler {
	probe := func(ok func() bool) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) {
			if !ok() {
				http.Error(w, "not ready", http.StatusServiceUnavailable)
				return
			}
			_, _ = w.Write([]byte("ok\n"))
		}
	}
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(m.registry, promhttp.HandlerOpts{}))
	mux.Handle("GET /healthz", probe(func() bool { return true }))
	mux.Handle("GET /readyz", probe(ready))
	return mux
}
