package resolver

import (
	"context"
	"crypto/tls"
	"errors"
	"net"

	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/rules"
)

// Stream is a raw connection to the origin of a tunnel route.
type Stream struct{ net.Conn }

// DialTunnel returns a new connection, under the same address rules as
// [Pool.Connect]. It is never pooled, and is the caller's to close.
func (p *Pool) DialTunnel(ctx context.Context, g *rules.Grant) (*Stream, error) {
	if err := g.Check(); err != nil {
		return nil, err
	}
	if !g.Route().IsTunnel() {
		return nil, &refusal.Error{Code: refusal.RequestNotAllowed, What: "the route is not a tunnel", Key: "routes[].tunnel"}
	}
	if p.closed.Load() {
		return nil, unreachable("the pool is closed")
	}
	conn, err := p.dialer.dialTCP(ctx, g)
	if err != nil {
		return nil, orContextError(ctx, err)
	}
	return &Stream{conn}, nil
}

// CloseWrite tells the origin that the sandbox has no more to say.
func (s *Stream) CloseWrite() error {
	if half, ok := s.Conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return errors.ErrUnsupported
}

// Reset ends the connection in a way that cannot pass for a clean end.
func (s *Stream) Reset() {
	socket := s.Conn
	if toProxy, ok := socket.(*tls.Conn); ok {
		socket = toProxy.NetConn()
	}
	if tcp, ok := socket.(*net.TCPConn); ok {
		_ = tcp.SetLinger(0)
	}
	_ = socket.Close()
}
