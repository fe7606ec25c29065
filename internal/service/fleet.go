package service

import (
	"context"
	"errors"
	"net/http"
	"strings"

	"github.com/postern-proxy/postern/internal/control"
	"github.com/postern-proxy/postern/internal/fleet"
	"github.com/postern-proxy/postern/internal/signed"
)

func (s *Service) openFleet() {
	s.controlKeys = signed.NewKeys(func(ctx context.Context) ([]signed.Key, error) {
		return signed.ReadKeys(ctx, s.Policy().Settings().Admin.ControlKeys, s.credentials.Value)
	})
	s.fleet = fleet.New(fleet.Options{Store: s.store, Policy: s.Policy, Keys: s.controlKeys, Forget: func(ctx context.Context, caller string) error {
		return errors.Join(s.desk.Forget(ctx, caller), s.gate.Forget(ctx, caller))
	}})
	s.metrics.Gauge("postern_sandboxes", "Sandboxes that were added while Postern runs.", func() float64 { return float64(s.fleet.Len()) })
}

func (s *Service) control() control.API {
	return control.API{Registry: s.fleet, Policy: s.Policy, Log: s.log.Observe}
}

// withControl puts the control API beside the page. Unlike the page, it answers to any host name, such as one replica's.
func (s *Service) withControl(page http.Handler) http.Handler {
	api := s.control().Signed(s.store, s.controlKeys)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasPrefix(r.URL.Path, "/v1/") {
			api.ServeHTTP(w, r)
		} else {
			page.ServeHTTP(w, r)
		}
	})
}
