package service

import (
	"bytes"
	"container/list"
	"context"
	"errors"
	"log"
	"net"
	"net/http"
	"os"
	"sync"
	"time"

	"github.com/postern-proxy/postern/internal/fdlimit"
	"github.com/postern-proxy/postern/internal/socket"
)

const maxVisitors = 1024

// serveHTTP serves a listener of Postern's own, which anybody may be able to reach, until ctx is done.
func serveHTTP(ctx context.Context, listener net.Listener, handler http.Handler) error {
	// Their descriptors come out of what neither sandboxes nor the pool may use, which is as much as the pool has.
	open := &visitors{limit: min(maxVisitors, fdlimit.Pooled()/4), places: map[net.Conn]*list.Element{}}
	server := &http.Server{
		Handler: handler, ConnState: open.note, ErrorLog: log.New(panicsOnly{}, "", 0), MaxHeaderBytes: 64 << 10,
		ReadTimeout: 10 * time.Second, WriteTimeout: time.Minute, IdleTimeout: 5 * time.Minute,
	}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

// visitors bounds a server's connections by closing the one that has been still for longest.
// To turn new ones away would let whoever came first lock the others out.
type visitors struct {
	limit int

	mu     sync.Mutex
	order  list.List // of net.Conn, the stillest first
	places map[net.Conn]*list.Element
}

func (v *visitors) note(conn net.Conn, state http.ConnState) {
	v.mu.Lock()
	defer v.mu.Unlock()
	switch place := v.places[conn]; {
	case state == http.StateNew:
		if v.places[conn] = v.order.PushBack(conn); v.order.Len() > v.limit {
			// Beneath TLS, whose last message would wait for the peer to read.
			_ = socket.Of(v.forget(v.order.Front())).Close()
		}
	case place == nil:
	case state == http.StateClosed:
		v.forget(place)
	default:
		v.order.MoveToBack(place)
	}
}

func (v *visitors) forget(place *list.Element) net.Conn {
	conn := v.order.Remove(place).(net.Conn)
	delete(v.places, conn)
	return conn
}

// panicsOnly is an HTTP server's error log, less the failed handshakes and the like that any visitor could flood it with.
type panicsOnly struct{}

func (panicsOnly) Write(line []byte) (int, error) {
	if bytes.HasPrefix(line, []byte("http: panic")) || bytes.HasPrefix(line, []byte("http2: panic")) {
		return os.Stderr.Write(line)
	}
	return len(line), nil
}
