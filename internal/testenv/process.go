package testenv

import (
	"os/exec"
	"testing"
	"time"
)

// Process is a server that a test started.
type Process struct {
	cmd    *exec.Cmd
	exited chan struct{}
}

// Start starts cmd, and kills it when the test ends.
func Start(t testing.TB, cmd *exec.Cmd) *Process {
	t.Helper()
	dieWithParent(cmd)
	must(t, cmd.Start())
	p := &Process{cmd: cmd, exited: make(chan struct{})}
	go func() {
		_ = cmd.Wait() // the status stays in cmd.ProcessState
		close(p.exited)
	}()
	t.Cleanup(p.Kill)
	return p
}

// Await polls ready until it is true. It returns false if the process exits
// or a minute passes first.
func (p *Process) Await(ready func() bool) bool {
	giveUp := time.After(time.Minute)
	for !ready() {
		select {
		case <-p.exited:
			return false
		case <-giveUp:
			return false
		case <-time.After(20 * time.Millisecond):
		}
	}
	return true
}

// Kill ends the process and waits for it.
func (p *Process) Kill() {
	_ = p.cmd.Process.Kill() // it may have exited already
	<-p.exited
}
