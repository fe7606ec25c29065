package proxy

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/netip"
	"syscall"

	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/internal/telemetry"
	"github.com/postern-proxy/postern/mitm"
	"github.com/postern-proxy/postern/resolver"
	"github.com/postern-proxy/postern/rules"
)

// methodTunnel stands for the method in a tunnel's log line.
const methodTunnel = "TUNNEL"

var _ mitm.Tunneler = (*Proxy)(nil)

// TunnelsOn reports whether any tunnel route uses the port.
func (p *Proxy) TunnelsOn(port uint16) bool { return p.policy.Load().TunnelsOn(port) }

// TunnelAddress returns the address by which a transparent connection names a tunnel's host.
func (p *Proxy) TunnelAddress(name string) (netip.Addr, bool) {
	host, _ := rules.ParseHost(name)
	return p.policy.Load().TunnelAddress(host)
}

// ServeTunnel carries or refuses a connection that is for a tunnel route, and reports it once. It leaves any other alone.
func (p *Proxy) ServeTunnel(w http.ResponseWriter, r *http.Request, from *rules.Arrival, accept func() (*mitm.Stream, error)) bool {
	changes := p.open.changes.Load()
	policy := p.policy.Load()
	caller, err := from.Caller(policy)
	if err != nil {
		return false // refused as a call, where the client can read why
	}
	grant, err := policy.DecideTunnel(from)
	if grant == nil && err == nil {
		return false
	}
	c := p.begin(w, r, from)
	c.opening.changes = changes
	c.record.Method, c.record.Sandbox = methodTunnel, caller.Name()
	c.record.Write.Caller = caller.ID()
	if err == nil {
		c.grant, c.record.Route, c.record.Target = grant, grant.Route().Name(), grant.Target()
		err = c.tunnel(accept)
	}
	c.end(err)
	return true
}

// tunnel dials before it accepts, so that a CONNECT's answer can tell of a failure.
func (c *call) tunnel(accept func() (*mitm.Stream, error)) error {
	defer c.grant.End()
	defer c.unregister()
	if err := c.register(); err != nil {
		return err
	}
	done, err := c.takeQuota()
	if err != nil {
		return err
	}
	defer done()
	ctx := c.watch.start(c)
	defer c.release()

	c.record.Enter(telemetry.Connect)
	origin, err := c.proxy.pool.DialTunnel(ctx, c.grant)
	if err != nil {
		return err
	}
	defer func() { _ = origin.Close() }()
	if err := c.recordWrite(ctx); err != nil {
		return err
	}
	client, err := accept()
	if err != nil {
		return errClientLeft
	}
	c.record.Status = http.StatusOK
	c.record.Enter(telemetry.Body)

	cut := func() {
		client.Reset()
		origin.Reset()
	}
	defer context.AfterFunc(ctx, cut)()
	if err := c.carryBytes(client, origin, cut); err != nil {
		return err
	}
	origin.Finish()
	return ctx.Err()
}

// carryBytes returns once both directions have ended.
func (c *call) carryBytes(client *mitm.Stream, origin *resolver.Stream, cut func()) (err error) {
	limits, broke := c.grant.Limits(), errBrokeOff("the origin reset the tunnel")
	up := flow{from: side{client, errClientLeft}, to: side{origin, broke}, limit: limits.Request, tooLarge: errRequestTooLarge(c.grant)}
	down := flow{from: up.to, to: up.from, limit: limits.Response, tooLarge: errResponseTooLarge(c.grant)}
	ended := make(chan error)
	go func() { ended <- down.run(&c.watch) }()
	go func() {
		if err := c.checkServerName(client); err != nil {
			ended <- err
			return
		}
		ended <- up.run(&c.watch)
	}()
	for range 2 {
		if failure := <-ended; failure != nil && err == nil {
			err = failure
			cut()
		}
	}
	c.upload.sent.Store(up.moved)
	c.record.ResponseBytes = down.moved
	return err
}

// checkServerName holds back only the sandbox's bytes, since the origin may be the first to speak.
func (c *call) checkServerName(client *mitm.Stream) error {
	name, err := client.ServerName()
	switch {
	case err == nil:
		return c.grant.CheckServerName(name)
	case errors.Is(err, io.EOF):
		return nil
	case refusal.CodeOf(err) != "":
		return err
	default:
		return errClientLeft
	}
}

type halfCloser interface {
	io.ReadWriter
	CloseWrite() error
}

// side is one end of a tunnel, and what its failure is reported as.
type side struct {
	halfCloser
	failure error
}

// flow is one direction of a tunnel.
type flow struct {
	from, to     side
	limit, moved int64
	tooLarge     error
}

// run copies until the sender's end, which it passes on.
func (f *flow) run(w *watch) error {
	buf, _ := buffers.Get().(*buffer)
	defer buffers.Put(buf)
	for {
		n, readErr := f.from.Read(buf[:])
		w.touch()
		if f.moved+int64(n) > f.limit {
			return f.tooLarge
		}
		if n > 0 {
			written, err := f.to.Write(buf[:n])
			f.moved += int64(written)
			if errors.Is(err, syscall.EPIPE) {
				return nil // the receiver has closed, and a cut would lose what it said last
			}
			if err != nil {
				return f.to.failure
			}
			w.touch()
		}
		if errors.Is(readErr, io.EOF) {
			_ = f.to.CloseWrite() // if the receiver is gone, the other flow finds out how
			return nil
		}
		if readErr != nil {
			return f.from.failure
		}
	}
}
