package resolver

import (
	"context"
	"errors"
	"net"

	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/internal/socket"
	"github.com/postern-proxy/postern/rules"
)

// Stream is a raw connection to the origin of a tunnel route. Until Finish it ends
// in a reset, also if the process is killed, so that a cut cannot pass for a clean end.
type Stream struct {
	net.Conn
	socket *socket.Conn // Conn itself, or beneath the TLS to an upstream proxy
}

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
	beneath, wrapped := socket.Of(conn).(*socket.Conn)
	if !wrapped {
		beneath = socket.Wrap(conn)
		conn = beneath
	}
	_ = beneath.SetLinger(0)
	return &Stream{conn, beneath}, nil
}

// CloseWrite tells the origin that the sandbox has no more to say.
func (s *Stream) CloseWrite() error {
	if half, ok := s.Conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return errors.ErrUnsupported
}

// Finish waits for the origin to take all that was written, and makes Close a clean end.
func (s *Stream) Finish() {
	_ = s.socket.SetLinger(-1)
	s.socket.Deliver()
}

// Reset cuts the connection now.
func (s *Stream) Reset() { socket.Reset(s.socket) }
