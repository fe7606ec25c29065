package testenv

import (
	"net"
	"os"
	"os/exec"
	"syscall"
	"time"
)

// Process is a server that a test started.
type Process struct {
	cmd    *exec.Cmd
	exited chan struct{}
}

// Start starts cmd, and kills it when the test ends.
func Start(t T, cmd *exec.Cmd) *Process {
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

// Stop asks the process to end, and kills it if that takes ten seconds.
func (p *Process) Stop() {
	_ = p.cmd.Process.Signal(syscall.SIGTERM) // it may have exited already
	select {
	case <-p.exited:
	case <-time.After(10 * time.Second):
		p.Kill()
	}
}

// AwaitPort is Await for a server that is ready once it accepts a connection at address.
func (p *Process) AwaitPort(address string) bool {
	return p.Await(func() bool {
		conn, err := net.DialTimeout("tcp", address, time.Second)
		return err == nil && conn.Close() == nil
	})
}

// freeze returns once every thread of the process has stopped, which a signal alone does not promise.
func freeze(t T, process *os.Process) {
	t.Helper()
	must(t, process.Signal(syscall.SIGSTOP))
	var status syscall.WaitStatus
	_, err := syscall.Wait4(process.Pid, &status, syscall.WUNTRACED, nil)
	if err != nil || !status.Stopped() {
		t.Fatal("the process did not stop:", err)
	}
}
