package resolver

import (
	"context"
	"crypto/tls"
	"maps"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/postern-proxy/postern/internal/http1"
	"github.com/postern-proxy/postern/internal/socket"
	"github.com/postern-proxy/postern/rules"
)

const (
	maxResponseHead = 256 << 10
	continueTimeout = time.Second      // then the body is sent unasked
	pingAfter       = 30 * time.Second // of silence on an HTTP/2 connection

	// An HTTP/2 stream's window is what a stalled reader leaves in memory. So only maxWideCalls
	// calls at once get the wide one, and further calls go over links with the narrow one.
	wideWindow, narrowWindow = 1 << 20, 64 << 10
	maxWideCalls             = 96
)

// link is one connection to an origin. Exactly one of h1 and h2 is set.
type link struct {
	h1   *http1.ClientConn
	h2   *http.ClientConn
	born time.Time
	wide bool // h2 has wideWindow

	// Guarded by the lock of the link's bucket.
	calls     int
	idleSince time.Time
	retired   bool // takes no new call, and closes after its last
}

// open makes a new connection, with the caller as its one call.
func (p *Pool) open(ctx context.Context, g *rules.Grant, offerHTTP2 bool) (*link, error) {
	l := &link{born: time.Now(), calls: 1}
	dialled, err := p.dialer.dialTCP(ctx, g)
	if err != nil {
		return nil, orContextError(ctx, err)
	}
	conn := socket.Wrap(dialled)
	if !g.Target().TLS {
		l.h1 = http1.NewClientConn(conn)
		return l, nil
	}
	secure, err := handshake(ctx, conn, g.Target().Host, p.dialer.roots(), offerHTTP2)
	if err != nil {
		return nil, orContextError(ctx, err)
	}
	if secure.ConnectionState().NegotiatedProtocol != "h2" {
		l.h1 = http1.NewClientConn(secure)
		return l, nil
	}
	conn.Coalesce()
	window := narrowWindow
	if l.wide = p.wideCalls.Load() < maxWideCalls; l.wide {
		window = wideWindow
	}
	if l.h2, err = startHTTP2(ctx, secure, g.Target(), window); err != nil {
		_ = conn.Close()
		return nil, orContextError(ctx, unreachable("HTTP/2 could not be started"))
	}
	p.countWide(l, 1)
	return l, nil
}

func (p *Pool) countWide(l *link, calls int64) {
	if l.wide {
		p.wideCalls.Add(calls)
	}
}

// orContextError keeps the origin from being blamed for a call that ran out of time or was abandoned.
func orContextError(ctx context.Context, err error) error {
	if deadline, ok := ctx.Deadline(); ok && !time.Now().Before(deadline) {
		<-ctx.Done() // a socket's deadline can fire just before the context's
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	return err
}

// startHTTP2 borrows the standard client for one connection. Transport's own
// RoundTrip is never used, because it sends some requests again.
func startHTTP2(ctx context.Context, conn *tls.Conn, target rules.Target, window int) (*http.ClientConn, error) {
	transport := &http.Transport{
		DialTLSContext:         func(context.Context, string, string) (net.Conn, error) { return conn, nil },
		Protocols:              new(http.Protocols),
		DisableCompression:     true,
		MaxResponseHeaderBytes: maxResponseHead,
		ExpectContinueTimeout:  continueTimeout,
		HTTP2:                  &http.HTTP2Config{SendPingTimeout: pingAfter, MaxReceiveBufferPerStream: window},
	}
	transport.Protocols.SetHTTP2(true)
	return transport.NewClientConn(ctx, "https", target.String())
}

// hasRoom reports whether the link can carry one more call now. Calls are
// counted here and not with ClientConn.Reserve, whose reservations can starve
// each other once the origin lowers its stream limit.
func (l *link) hasRoom() bool {
	if l.h2 == nil {
		return l.calls == 0
	}
	free := l.h2.Available()
	return free > 0 && l.calls < free+l.h2.InFlight() && l.h2.Err() == nil
}

func (l *link) close() {
	if l.h2 != nil {
		_ = l.h2.Close()
	} else {
		_ = l.h1.Close()
	}
}

// forHTTP2 returns a copy of req that the standard client sends unchanged.
func forHTTP2(req *http.Request) *http.Request {
	target := req.URL.Opaque
	if target == "" {
		target = req.URL.RequestURI()
	}
	if strings.HasPrefix(target, "//") {
		// An Opaque like this is read as an authority and a path, and the client strips a matching authority.
		target = "//" + req.Host + target
	}
	out := *req
	out.URL = &url.URL{Scheme: "https", Host: req.Host, Opaque: target}
	out.Close = false // other calls share the connection
	if _, ok := req.Header["User-Agent"]; !ok {
		out.Header = make(http.Header, len(req.Header)+1)
		maps.Copy(out.Header, req.Header)
		out.Header["User-Agent"] = nil // present but empty: no default is added
	}
	return &out
}
