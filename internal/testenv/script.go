package testenv

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"syscall"
)

// T is the part of testing.TB that this package needs, so that the demo and the
// benchmark can use it too.
type T interface {
	Helper()
	Fatal(args ...any)
	Skipf(format string, args ...any)
	Cleanup(func())
	TempDir() string
	Context() context.Context
}

// RunScript runs body as a test would be run, cleans up after it, and returns
// an exit status. A skip is a failure. An interrupt ends t's context.
func RunScript(body func(t T)) int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	// A closed standard output must fail a write, not end the process before it cleans up.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	s := &script{ctx: ctx}
	status := 1
	done := make(chan struct{})
	go func() {
		defer close(done)
		body(s)
		status = 0
	}()
	<-done
	for _, cleanup := range slices.Backward(s.cleanups) {
		cleanup()
	}
	return status
}

type script struct {
	ctx      context.Context
	cleanups []func()
}

func (s *script) Helper()                          {}
func (s *script) Context() context.Context         { return s.ctx }
func (s *script) Cleanup(f func())                 { s.cleanups = append(s.cleanups, f) }
func (s *script) Skipf(format string, args ...any) { s.Fatal(fmt.Sprintf(format, args...)) }

func (s *script) Fatal(args ...any) {
	if s.ctx.Err() != nil {
		args = []any{"interrupted"} // whatever failed, this is why
	}
	fmt.Fprintln(os.Stderr, args...)
	runtime.Goexit()
}

func (s *script) TempDir() string {
	dir, err := os.MkdirTemp("", "postern-")
	must(s, err)
	s.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}
