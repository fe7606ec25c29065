package hatch

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/postern-proxy/postern/internal/visible"
)

const (
	// patience is how long a question waits for a process that is stopped, as by Ctrl-Z.
	patience = 3 * time.Second
	// changePatience is longer, as a change is synced to disk.
	changePatience = 30 * time.Second
	maxAnswer      = 1 << 30 // a call's arguments and preview follow its route's limits
	maxMessage     = 4 << 10
)

var (
	socketName = regexp.MustCompile(`^([a-z]+)-(\d+)-\w+` + regexp.QuoteMeta(suffix) + `$`)
	errGone    = errors.New("it has ended")
)

// Process is a Postern that has a socket.
type Process struct {
	Kind Kind `json:"command"`
	PID  int  `json:"pid"`
	path string
}

func (p Process) String() string { return fmt.Sprintf("postern %s (pid %d)", p.Kind, p.PID) }

// Find lists the sockets in stateDir, some of which may be stale.
func Find(stateDir string) ([]Process, error) {
	dir := filepath.Join(stateDir, folderName)
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	var found []Process
	for _, entry := range entries {
		if name := socketName.FindStringSubmatch(entry.Name()); name != nil && entry.Type() == fs.ModeSocket {
			pid, _ := strconv.Atoi(name[2])
			found = append(found, Process{Kind: Kind(name[1]), PID: pid, path: filepath.Join(dir, entry.Name())})
		}
	}
	return found, err
}

// dial removes the socket if nothing listens on it. No name is used twice, so nothing ever will.
func (p Process) dial() (*net.UnixConn, error) {
	address, release, err := shortAddress(p.path)
	if err != nil {
		return nil, err
	}
	defer release()
	conn, err := net.DialUnix("unix", nil, address) //nolint:forbidigo // Postern's own socket
	if errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, fs.ErrNotExist) {
		_ = os.Remove(p.path)
		return nil, errGone
	} else if err != nil {
		return nil, err
	}
	if _, err := owner(conn); err != nil {
		_ = conn.Close()
		return nil, err
	}
	return conn, nil
}

// Call sends p one request, and returns the result of the [JSON] handler that answers. Its no is an *Error.
func Call[T any](ctx context.Context, p Process, method, path string, body []byte) (result T, err error) {
	wait := changePatience
	if method == http.MethodGet {
		wait = patience
	}
	request, err := http.NewRequestWithContext(ctx, method, "http://postern"+path, bytes.NewReader(body))
	if err != nil {
		return result, err
	}
	conn, err := p.dial()
	if err != nil {
		return result, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	_ = conn.SetDeadline(time.Now().Add(wait))
	if err := request.Write(conn); err != nil {
		return result, err
	}
	response, err := http.ReadResponse(bufio.NewReader(conn), request)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return result, fmt.Errorf("no answer within %s: it may be stopped", wait)
	} else if err != nil {
		return result, err
	}
	_ = conn.SetDeadline(time.Now().Add(changePatience))
	if response.StatusCode != http.StatusOK {
		message, _ := io.ReadAll(io.LimitReader(response.Body, maxMessage))
		return result, &Error{Status: response.StatusCode, Message: visible.Text(strings.TrimSpace(string(message)))}
	}
	err = json.NewDecoder(io.LimitReader(response.Body, maxAnswer)).Decode(&result)
	return result, err
}

// Answer is what one process said.
type Answer[T any] struct {
	From   Process
	Result T
	Err    error
}

// AskAll sends a GET to every process of stateDir at once. Those that have ended are left out.
func AskAll[T any](ctx context.Context, stateDir, path string) ([]Answer[T], error) {
	processes, err := Find(stateDir)
	answers := make([]Answer[T], len(processes))
	var asking sync.WaitGroup
	for i, p := range processes {
		asking.Go(func() {
			result, err := Call[T](ctx, p, http.MethodGet, path, nil)
			answers[i] = Answer[T]{p, result, err}
		})
	}
	asking.Wait()
	return slices.DeleteFunc(answers, func(a Answer[T]) bool { return errors.Is(a.Err, errGone) }), err
}
