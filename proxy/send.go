package proxy

import (
	"context"
	"net/http"
	"net/http/httptrace"
	"net/url"

	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/internal/telemetry"
	"github.com/postern-proxy/postern/resolver"
)

func (c *call) connect(ctx context.Context, fresh bool) (err error) {
	c.record.Enter(telemetry.Connect)
	if c.conn != nil {
		c.conn.Release()
	}
	c.conn, err = c.proxy.pool.Connect(ctx, c.grant, resolver.Want{HTTP2: c.r.ProtoMajor == 2, Fresh: fresh})
	return err
}

func (c *call) readCredential(ctx context.Context) (err error) {
	c.record.Enter(telemetry.Credential)
	if c.userID, err = c.proxy.credentials.UserID(ctx, c.grant); err != nil || c.grant.Credential() == nil {
		return err
	}
	if c.credential, err = c.proxy.credentials.Read(ctx, c.grant); err != nil {
		return err
	}
	c.record.Keyed, c.record.VaultVersion = true, c.credential.Version()
	return nil
}

// send sends the request once. A bodiless GET or HEAD alone gets a second try,
// when a pooled connection turns out to have been closed under it.
func (c *call) send(ctx context.Context) (*http.Response, error) {
	request := c.outbound(httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{Got1xxResponse: c.relayInterim}))
	defer c.answer.endInterim()
	c.receipt = refusal.MaybeReceived
	for {
		c.record.Enter(telemetry.Origin)
		response, err := c.conn.RoundTrip(request)
		if err == nil {
			c.receipt = refusal.Received
			c.watch.touch()
			return response, nil
		}
		if !c.conn.Reused() || !isRepeatable(request) || ctx.Err() != nil {
			return nil, err
		}
		if err := c.connect(ctx, true); err != nil {
			return nil, err
		}
	}
}

func isRepeatable(r *http.Request) bool {
	return r.Body == nil && (r.Method == http.MethodGet || r.Method == http.MethodHead)
}

// outbound is the request as the origin gets it. It takes over the client's header map.
func (c *call) outbound(ctx context.Context) *http.Request {
	c.prepareRequestHeader(c.r.Header)
	scheme := "https"
	if !c.grant.Target().TLS {
		scheme = "http"
	}
	request := (&http.Request{
		Method:        c.r.Method,
		URL:           &url.URL{Scheme: scheme, Host: c.r.Host, Opaque: c.grant.URI()}, // a parsed path would be re-encoded
		Host:          c.r.Host,
		Header:        c.r.Header,
		ContentLength: c.r.ContentLength,
	}).WithContext(ctx)
	if c.r.ContentLength != 0 {
		request.Body, request.Trailer = c.upload.open(c)
	}
	return request
}
