package resolver

import (
	"context"
	"crypto/x509"
	"errors"
	"net"
	"net/netip"
	"slices"
	"syscall"
	"time"

	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/rules"
)

const (
	connectTimeout = 10 * time.Second
	fallbackDelay  = 250 * time.Millisecond // RFC 8305
	maxAttempts    = 16
)

// dialer makes TCP connections to addresses that it has just checked.
type dialer struct {
	names    *names
	reserved map[uint16]reservation
	ownAddrs func() ([]netip.Addr, error)
	roots    func() *x509.CertPool
	proxy    *upstreamProxy // nil unless the config names one
	hook     func(context.Context, netip.AddrPort) (net.Conn, error)
}

// dialTCP returns a raw connection to the grant's target.
func (d *dialer) dialTCP(ctx context.Context, g *rules.Grant) (net.Conn, error) {
	if err := g.Check(); err != nil {
		return nil, err
	}
	addrs, gd, err := d.vet(ctx, g)
	if err != nil {
		return nil, err
	}
	hop, err := d.hopFor(ctx, gd, addrs)
	if err != nil {
		return nil, err
	}
	conn, err := race(ctx, dialOrder(addrs), func(ctx context.Context, addr netip.Addr) (net.Conn, error) {
		to := netip.AddrPortFrom(addr, g.Target().Port)
		if hop != nil && !gd.opens(addr) {
			return hop.dial(ctx, gd, to)
		}
		return d.dialAddr(ctx, gd, to)
	})
	if hop != nil && errors.Is(err, context.DeadlineExceeded) {
		return nil, proxyFailed(keyProxy, "connecting to it or through it timed out")
	}
	if err != nil {
		return nil, dialRefusal(err)
	}
	return conn, nil
}

func (d *dialer) dialAddr(ctx context.Context, gd *guard, to netip.AddrPort) (net.Conn, error) {
	return d.socket(ctx, to, gd.control)
}

func (d *dialer) socket(ctx context.Context, to netip.AddrPort, control func(string, string, syscall.RawConn) error) (net.Conn, error) {
	if d.hook != nil {
		return d.hook(ctx, to)
	}
	pinned := net.Dialer{Control: control}
	return pinned.DialContext(ctx, "tcp", to.String())
}

// control checks the address that is about to be handed to the kernel.
func (gd *guard) control(_, address string, _ syscall.RawConn) error {
	to, err := netip.ParseAddrPort(address)
	if err != nil {
		return notPublic(Invalid)
	}
	return gd.check(to)
}

// dialOrder alternates the families, so that a broken one costs one delay.
func dialOrder(addrs []netip.Addr) []netip.Addr {
	v4 := slices.DeleteFunc(slices.Clone(addrs), netip.Addr.Is6)
	v6 := slices.DeleteFunc(slices.Clone(addrs), netip.Addr.Is4)
	var order []netip.Addr
	for i := range max(len(v4), len(v6)) {
		if i < len(v4) {
			order = append(order, v4[i])
		}
		if i < len(v6) {
			order = append(order, v6[i])
		}
	}
	return order[:min(len(order), maxAttempts)]
}

// race returns the first connection made. The next address is tried as soon as
// one fails or has been silent for fallbackDelay.
func race(ctx context.Context, addrs []netip.Addr, dial func(context.Context, netip.Addr) (net.Conn, error)) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	won, failed := make(chan net.Conn), make(chan error, len(addrs))
	attempt := func(addr netip.Addr) {
		conn, err := dial(ctx, addr)
		if err != nil {
			failed <- err
			return
		}
		select {
		case won <- conn:
		case <-ctx.Done():
			_ = conn.Close()
		}
	}
	var errs []error
	for next := 0; len(errs) < len(addrs); next++ {
		var impatient <-chan time.Time
		if next < len(addrs) {
			go attempt(addrs[next])
			impatient = time.After(fallbackDelay)
		}
		select {
		case conn := <-won:
			return conn, nil
		case err := <-failed:
			errs = append(errs, err)
		case <-impatient:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	return nil, errors.Join(errs...)
}

func dialRefusal(err error) error {
	if refused, ok := errors.AsType[*refusal.Error](err); ok {
		return refused
	}
	switch {
	case errors.Is(err, syscall.ECONNREFUSED):
		return unreachable("connection refused")
	case errors.Is(err, context.DeadlineExceeded):
		return unreachable("connecting timed out")
	case errors.Is(err, syscall.EMFILE), errors.Is(err, syscall.ENFILE):
		return unreachable("too many open files")
	case errors.Is(err, syscall.ENETUNREACH), errors.Is(err, syscall.EHOSTUNREACH):
		return unreachable("no route to the origin")
	default:
		return unreachable("connecting failed")
	}
}

func unreachable(cause string) error {
	return &refusal.Error{Code: refusal.OriginUnreachable, What: "the origin could not be reached", Cause: cause}
}
