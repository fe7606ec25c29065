// Package hatch is the owner's way in to a running Postern: HTTP over a unix
// socket in the state folder, with no set-up and no token.
//
// Being let in is the proof of identity. The folder is the owner's alone, the
// kernel names the user at each end, and a peer in a jail is turned away.
package hatch

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"syscall"
	"time"
)

// Kind is the command that a process runs.
type Kind string

// The commands that have a socket.
const (
	Serve Kind = "serve"
	Run   Kind = "run"
	Stdio Kind = "stdio"
)

const (
	folderName = "sockets"
	suffix     = ".sock"
	maxRequest = 1 << 20
)

// Server answers on one process's socket.
type Server struct {
	path string
	http *http.Server
}

// Listen serves handler on a new socket in stateDir, to the user who runs this process.
func Listen(stateDir string, kind Kind, handler http.Handler) (*Server, error) {
	dir := filepath.Join(stateDir, folderName)
	if err := makePrivate(dir); err != nil {
		return nil, err
	}
	// Process ids repeat across containers that share a state folder.
	path := filepath.Join(dir, fmt.Sprintf("%s-%d-%s%s", kind, os.Getpid(), rand.Text()[:6], suffix))
	listener, err := listen(path)
	if err != nil {
		return nil, err
	}
	s := &Server{path: path, http: &http.Server{
		Handler: ownerOnly(http.MaxBytesHandler(handler, maxRequest)), ConnContext: notePeer,
		ReadTimeout: 10 * time.Second, WriteTimeout: time.Minute,
	}}
	go func() { _ = s.http.Serve(listener) }()
	go sweep(stateDir)
	return s, nil
}

// Close removes the socket and ends its connections.
func (s *Server) Close() {
	_ = os.Remove(s.path)
	_ = s.http.Close()
}

func makePrivate(dir string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	info, err := os.Lstat(dir)
	if err != nil {
		return err
	}
	if stat, ok := info.Sys().(*syscall.Stat_t); !ok || !info.IsDir() || int(stat.Uid) != os.Geteuid() {
		return fmt.Errorf("%s is not a folder of this user's", dir)
	}
	return os.Chmod(dir, 0o700)
}

// listen gives the socket its name last: one that is bound and not yet listening would be swept as stale.
func listen(path string) (net.Listener, error) {
	early := path + ".new"
	address, release, err := shortAddress(early)
	if err != nil {
		return nil, err
	}
	defer release()
	listener, err := net.ListenUnix("unix", address)
	if err != nil {
		return nil, err
	}
	listener.SetUnlinkOnClose(false)
	if err := errors.Join(os.Chmod(early, 0o600), os.Rename(early, path)); err != nil {
		_ = listener.Close()
		_ = os.Remove(early)
		return nil, err
	}
	return listener, nil
}

// sweep removes the sockets of processes that were killed.
func sweep(stateDir string) {
	processes, _ := Find(stateDir)
	for _, p := range processes {
		if conn, err := p.dial(); err == nil {
			_ = conn.Close()
		}
	}
}

// Error is a handler's answer of no.
type Error struct {
	Status  int
	Message string
}

func (e *Error) Error() string { return e.Message }

// JSON makes a handler whose result [Call] reads. An error other than an *Error has the status 500.
func JSON[T any](answer func(*http.Request) (T, error)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		result, err := answer(r)
		if no, ok := errors.AsType[*Error](err); ok {
			http.Error(w, no.Message, no.Status)
		} else if err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
		} else {
			w.Header().Set("Content-Type", "application/json")
			_ = json.NewEncoder(w).Encode(result)
		}
	})
}
