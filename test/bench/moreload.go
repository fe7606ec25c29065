//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"time"

	"github.com/coder/websocket"
	"github.com/miekg/dns"
)

func transparently(load workload) workload {
	return func(ctx context.Context, c client) ([]caller, error) {
		c.address, c.tunnel = transparentAddress, false
		return load(ctx, c)
	}
}

func tunnelled(clients int, p page) workload {
	return func(ctx context.Context, c client) ([]caller, error) {
		c.host = tunnelHost
		return keptAlive(clients, p.at(tunnelHost))(ctx, c)
	}
}

func webSocketEchoes(clients int, p page) workload {
	return several(clients, func(ctx context.Context, c client) (caller, error) {
		transport := &http.Transport{
			DialTLSContext: func(context.Context, string, string) (net.Conn, error) { return c.dial(ctx, "http/1.1") },
		}
		options := &websocket.DialOptions{HTTPClient: &http.Client{Transport: transport}}
		conn, _, err := websocket.Dial(ctx, "wss://"+originAuthority+socketPath, options) // the body is the connection
		if err != nil {
			return nil, err
		}
		stream := websocket.NetConn(ctx, conn, websocket.MessageBinary)
		return func() error {
			go func() { _, _ = stream.Write(p.body) }() // a large message comes back before it is all sent
			rest := expected(p.body)
			_, err := io.CopyN(&rest, stream, int64(len(p.body)))
			return err
		}, nil
	})
}

func lookups(clients int) workload {
	return several(clients, func(ctx context.Context, _ client) (caller, error) {
		var asker dns.Client
		conn, err := asker.DialContext(ctx, dnsAddress)
		if err != nil {
			return nil, err
		}
		context.AfterFunc(ctx, func() { _ = conn.Close() })
		query := new(dns.Msg).SetQuestion(originHost+".", dns.TypeA)
		return func() error {
			reply, _, err := asker.ExchangeWithConnContext(ctx, query, conn)
			if err == nil && len(reply.Answer) != 1 {
				return fmt.Errorf("got %v", reply)
			}
			return err
		}, nil
	})
}

// firstVisits measures calls that each need a new leaf, and a new connection on both sides.
func firstVisits(ctx context.Context, t trial) (float64, error) {
	return family{t.pid}.cpuPerUnit(func() (int64, error) {
		for i := range manyHosts {
			t.client.host = fmt.Sprint("h", i, manyDomain)
			conn, err := t.client.open(ctx)
			if err == nil {
				err = conn.get(smallPage.at(t.client.host))
			}
			if err != nil {
				return 0, err
			}
		}
		return manyHosts, nil
	})
}

// addedLatency measures by how many microseconds a quantile of one client's waits exceeds that of direct calls, made in turn.
func addedLatency(quantile float64) measure {
	return func(ctx context.Context, t trial) (float64, error) {
		proxied, proxiedErr := t.client.open(ctx)
		direct, directErr := client{address: originAddress, host: tunnelHost, roots: t.client.roots}.open(ctx)
		if err := errors.Join(proxiedErr, directErr); err != nil {
			return 0, err
		}
		waits := map[*connection][]time.Duration{}
		timed := func(conn *connection) error {
			start := time.Now()
			err := conn.get(smallPage)
			waits[conn] = append(waits[conn], time.Since(start))
			return err
		}
		both := []caller{func() error { return errors.Join(timed(proxied), timed(direct)) }}
		_, warmErr := repeat(ctx, both, warmUp)
		clear(waits)
		calls, err := repeat(ctx, both, t.duration)
		at := func(conn *connection) time.Duration {
			slices.Sort(waits[conn])
			return waits[conn][int(quantile*float64(calls))]
		}
		return float64(at(proxied)-at(direct)) / float64(time.Microsecond), errors.Join(warmErr, err)
	}
}
