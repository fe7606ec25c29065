package rig

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"testing"

	"github.com/postern-proxy/postern/internal/refusal"
)

// Version is a major HTTP version.
type Version int

// The versions.
const (
	HTTP1 Version = 1
	HTTP2 Version = 2
)

// EachVersion makes t parallel, and runs test once for each version, in a Lab of its own.
func EachVersion(t *testing.T, test func(t *testing.T, lab *Lab, v Version)) {
	t.Parallel()
	for _, v := range []Version{HTTP1, HTTP2} {
		t.Run(fmt.Sprint("HTTP", v), func(t *testing.T) {
			t.Parallel()
			test(t, New(t), v)
		})
	}
}

// Client is a sandbox's client. It follows no redirect and decodes nothing.
type Client struct {
	HTTP *http.Client
	t    *testing.T
}

// Client returns a client that speaks only v inside TLS.
func (p *Proxy) Client(v Version) *Client {
	return p.client(v, &http.Transport{Proxy: http.ProxyURL(&url.URL{Host: p.Address})})
}

// ClientFrom is Client for the sandbox at another loopback address.
func (p *Proxy) ClientFrom(v Version, source string) *Client {
	dialer := &net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(source)}}
	return p.client(v, &http.Transport{Proxy: http.ProxyURL(&url.URL{Host: p.Address}), DialContext: dialer.DialContext})
}

// SteeredClient is Client for a sandbox that knows of no proxy, and whose every connection lands on Lab.Transparent.
func (p *Proxy) SteeredClient(v Version) *Client {
	return p.client(v, &http.Transport{DialContext: func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, p.lab.Transparent)
	}})
}

func (p *Proxy) client(v Version, transport *http.Transport) *Client {
	transport.TLSClientConfig = &tls.Config{RootCAs: p.Roots}
	transport.DisableCompression = true
	transport.ExpectContinueTimeout = 2 * Patience // a missing 100 Continue fails the call
	transport.Protocols = new(http.Protocols)
	transport.Protocols.SetHTTP1(v == HTTP1)
	transport.Protocols.SetHTTP2(v == HTTP2)
	p.t.Cleanup(transport.CloseIdleConnections)
	stay := func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return &Client{&http.Client{Transport: transport, CheckRedirect: stay, Timeout: Patience}, p.t}
}

// Request builds a request. Headers are names and values in turn.
func (c *Client) Request(method, url string, body io.Reader, headers ...string) *http.Request {
	c.t.Helper()
	r, err := http.NewRequestWithContext(c.t.Context(), method, url, body)
	Check(c.t, err)
	for i := 0; i < len(headers); i += 2 {
		r.Header.Add(headers[i], headers[i+1])
	}
	return r
}

// Open sends a request, and returns once the answer's head has come.
func (c *Client) Open(r *http.Request) *http.Response {
	c.t.Helper()
	response, err := c.HTTP.Do(r)
	Check(c.t, err)
	c.t.Cleanup(func() { _ = response.Body.Close() })
	return response
}

// Do sends a request and reads the answer.
func (c *Client) Do(r *http.Request) Reply {
	c.t.Helper()
	return Finish(c.t, c.Open(r))
}

// Call is Request and Do.
func (c *Client) Call(method, url string, body io.Reader, headers ...string) Reply {
	c.t.Helper()
	return c.Do(c.Request(method, url, body, headers...))
}

// Get is Call for a GET.
func (c *Client) Get(url string, headers ...string) Reply {
	c.t.Helper()
	return c.Call(http.MethodGet, url, nil, headers...)
}

// Reply is an answer that was read as far as it went.
type Reply struct {
	*http.Response
	Text string
	Err  error // why the body ended, if it did not end cleanly

	t *testing.T
}

// Finish reads the rest of an answer.
func Finish(t *testing.T, response *http.Response) Reply {
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return Reply{response, string(body), err, t}
}

// Want checks that the reply is the origin's, and complete.
func (r Reply) Want(status int, text string) Reply {
	r.t.Helper()
	if r.StatusCode != status || r.Text != text || r.Err != nil || r.Header.Get(refusal.Header) != "" {
		r.t.Errorf("got %s %.300q (%d bytes, error %v), want %d %.300q", r.Status, r.Text, len(r.Text), r.Err, status, text)
	}
	return r
}

// WantRefusal checks that the reply is a complete refusal.
func (r Reply) WantRefusal(code refusal.Code) Reply {
	r.t.Helper()
	if r.StatusCode != code.Status() || r.Header.Get(refusal.Header) != string(code) || r.Err != nil {
		r.t.Errorf("got %s %.300q (error %v), want the refusal %s", r.Status, r.Text, r.Err, code)
	}
	return r
}

// WantCut checks that the client can tell that the body is not whole.
func (r Reply) WantCut() Reply {
	r.t.Helper()
	if r.Err == nil {
		r.t.Errorf("got %s and %d bytes that look complete, want an error", r.Status, len(r.Text))
	}
	return r
}
