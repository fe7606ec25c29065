// Package stdio puts the tool gate between an MCP client and a local server.
//
// The gate speaks streamable HTTP on both sides. Server makes a jailed process
// look like an origin, and Server.Serve makes a client's lines look like requests.
package stdio

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/postern-proxy/postern/internal/jail"
	"github.com/postern-proxy/postern/internal/job"
	"github.com/postern-proxy/postern/internal/service"
	"github.com/postern-proxy/postern/rules"
)

// stopWait is how long a server has to end after its input closes, and again after SIGTERM.
const stopWait = 500 * time.Millisecond

// Server is a local server in its jail, and a toolgate.Origin.
type Server struct {
	*origin
	policy  *rules.Policy
	route   *rules.Route
	running *job.Running
	input   *os.File
	ended   chan struct{} // closed once no process is left
	status  int
	failure error // Postern's own
	copying sync.WaitGroup
}

// Start checks a local server's digests and runs it. The log goes to a new file in the state folder.
func Start(ctx context.Context, policy *rules.Policy, route *rules.Route) (*Server, error) {
	return StartLogging(ctx, policy, route, "")
}

// StartLogging is Start with the log's file named.
func StartLogging(ctx context.Context, policy *rules.Policy, route *rules.Route, log string) (*Server, error) {
	s := &Server{policy: policy.ForServer(route.Server()), route: route, ended: make(chan struct{})}
	if err := s.start(ctx, log); err != nil {
		return nil, fmt.Errorf("the server %q was not run: %w", route.Name(), err)
	}
	return s, nil
}

func (s *Server) start(ctx context.Context, log string) error {
	output, errorOutput, err := s.launch(log)
	if err != nil {
		return err
	}
	go func() {
		defer close(s.ended)
		s.status, s.failure = s.running.Wait(context.WithoutCancel(ctx))
	}()
	s.copying.Go(func() {
		defer errorOutput.Close()
		copyHarmless(os.Stderr, errorOutput)
	})
	lines := bufio.NewReaderSize(output, readSize)
	interrupt := context.AfterFunc(ctx, func() { _ = output.Close() })
	err = awaitChecker(lines)
	if !interrupt() {
		err = ctx.Err()
	}
	if err != nil {
		_ = output.Close()
		s.Close()
		return err
	}
	s.origin = newOrigin(s.input, s.route)
	s.copying.Go(func() {
		defer output.Close()
		s.read(lines)
	})
	return nil
}

// launch starts the jail, and returns the server's standard output and error.
func (s *Server) launch(log string) (output, errorOutput *os.File, err error) {
	server := s.route.Server()
	if err := jail.Supported(); err != nil {
		return nil, nil, err
	}
	env, err := job.ServerEnvironment(s.policy, server)
	if err != nil {
		return nil, nil, err
	}
	var theirs [3]*os.File
	var errs [3]error
	theirs[0], s.input, errs[0] = os.Pipe()
	output, theirs[1], errs[1] = os.Pipe()
	errorOutput, theirs[2], errs[2] = os.Pipe()
	defer closeAll(theirs[:]...)
	if err = errors.Join(errs[:]...); err == nil {
		s.running, err = job.Job{
			Policy: s.policy, Args: checkerArgs(server), Env: env, Dir: server.Dir, Log: log,
			Stdio: &theirs, ReadOnly: slices.Sorted(maps.Keys(server.SHA256)),
		}.Start()
	}
	if err != nil {
		closeAll(s.input, output, errorOutput)
	}
	return output, errorOutput, err
}

func closeAll(files ...*os.File) {
	for _, file := range files {
		_ = file.Close()
	}
}

// largest holds the sizes that a line may have before it is known which tool it is for.
func largest(route *rules.Route) rules.Limits {
	limits := route.Limits()
	for _, rule := range route.MCP().Overrides {
		limits.Request, limits.Response = max(limits.Request, rule.Limits.Request), max(limits.Response, rule.Limits.Response)
	}
	return limits
}

// Service is the process's one service: the gate, and the proxy for the server's own calls.
func (s *Server) Service() *service.Service { return s.running.Service }

// Close returns when the server and all that it started have ended.
func (s *Server) Close() {
	s.stop()
	s.copying.Wait()
	s.running.Close()
}

func (s *Server) stop() {
	_ = s.input.Close()
	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
		select {
		case <-s.ended:
			return
		case <-time.After(stopWait):
			s.running.Signal(signal)
		}
	}
	<-s.ended
}
