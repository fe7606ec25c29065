//go:build linux

package main

import (
	"context"
	"net"
	"net/http"
)

// A caller makes one call and checks the reply.
type caller func() error

// A workload sets up callers that run side by side. Their connections close when ctx ends.
type workload func(ctx context.Context, c client) ([]caller, error)

// keptAlive is HTTP/1.1 clients that each keep one connection.
func keptAlive(clients int, p page) workload {
	return eachKeepingAlive(clients, func(conn *connection) error { return conn.get(p) })
}

func eachKeepingAlive(clients int, call func(*connection) error) workload {
	return several(clients, func(ctx context.Context, c client) (caller, error) {
		conn, err := c.open(ctx)
		return func() error { return call(conn) }, err
	})
}

// several is clients that each set up a caller of their own.
func several(clients int, open func(context.Context, client) (caller, error)) workload {
	return func(ctx context.Context, c client) (callers []caller, err error) {
		callers = make([]caller, clients)
		for i := 0; i < clients && err == nil; i++ {
			callers[i], err = open(ctx, c)
		}
		return callers, err
	}
}

// reconnecting is HTTP/1.1 clients that make a full handshake for every call.
func reconnecting(clients int) workload {
	return func(ctx context.Context, c client) ([]caller, error) {
		callers := make([]caller, clients)
		for i := range callers {
			callers[i] = func() error {
				ctx, hangUp := context.WithCancel(ctx)
				defer hangUp()
				conn, err := c.open(ctx)
				if err != nil {
					return err
				}
				return conn.get(smallPage)
			}
		}
		return callers, nil
	}
}

// multiplexed is HTTP/2 connections that each carry several calls at once.
func multiplexed(connections, streams int, p page) workload {
	return func(ctx context.Context, c client) ([]caller, error) {
		transport := &http.Transport{
			Protocols:      new(http.Protocols),
			DialTLSContext: func(context.Context, string, string) (net.Conn, error) { return c.dial(ctx, "h2") },
		}
		transport.Protocols.SetHTTP2(true)
		var callers []caller
		for range connections {
			conn, err := transport.NewClientConn(ctx, "https", originAuthority)
			if err != nil {
				return nil, err
			}
			for range streams {
				callers = append(callers, func() error {
					request := p.request.WithContext(ctx)
					if request.GetBody != nil {
						request.Body, _ = request.GetBody()
					}
					reply, err := conn.RoundTrip(request)
					if err != nil {
						return err
					}
					return p.check(reply)
				})
			}
		}
		return callers, nil
	}
}
