package service

import (
	"context"

	"github.com/postern-proxy/postern/internal/ownclient"
	"github.com/postern-proxy/postern/internal/webhook"
)

// startWebhook has the desk announce waiting calls, if the config names a webhook.
func (s *Service) startWebhook() error {
	config := s.settings.Approvals
	if config.Webhook == nil {
		return nil
	}
	client, err := ownclient.New("")
	if err != nil {
		return err
	}
	s.webhook = webhook.Start(webhook.Options{
		URL: config.Webhook.String(), Client: client, Page: s.pageURL,
		Key: func(ctx context.Context) (string, error) { return s.credentials.Value(ctx, config.WebhookKey) },
	})
	s.desk.Notify = s.webhook.Notify
	s.metrics.Counter("postern_webhook_failures_total", "Notices of waiting calls that were not delivered.",
		func() float64 { return float64(s.webhook.Failures()) })
	return nil
}
