package hatch

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
)

// peer is the process at a socket's other end, as the kernel reports it.
type peer struct{ uid, pid int }

// owner returns conn's peer, if that is run by the same user as this process.
func owner(conn *net.UnixConn) (p peer, err error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return p, err
	}
	if failed := raw.Control(func(fd uintptr) { p, err = peerOf(int(fd)) }); failed != nil || err != nil {
		return p, errors.Join(failed, err)
	}
	if p.uid != os.Geteuid() {
		return p, fmt.Errorf("the socket joins users %d and %d: run this as the user who runs Postern", os.Geteuid(), p.uid)
	}
	return p, nil
}

type ownerKey struct{}

// notePeer checks a connection as it arrives, while its process id still means that process.
func notePeer(ctx context.Context, conn net.Conn) context.Context {
	p, err := owner(conn.(*net.UnixConn))
	return context.WithValue(ctx, ownerKey{}, err == nil && p.besideUs())
}

func ownerOnly(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if isOwner, _ := r.Context().Value(ownerKey{}).(bool); !isOwner {
			http.Error(w, "only the user who runs Postern is let in, and not from a jail or another container", http.StatusForbidden)
			return
		}
		next.ServeHTTP(w, r)
	})
}
