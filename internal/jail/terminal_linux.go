package jail

import (
	"io/fs"
	"os"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"
)

// The command has a process group of its own, so that it can signal nothing
// outside the jail. Postern therefore does for it what a shell does for a job.

// terminal is the descriptor of the controlling terminal.
type terminal int

const noTerminal terminal = -1

func openTerminal() terminal {
	fd, err := unix.Open("/dev/tty", unix.O_RDWR|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err != nil {
		return noTerminal
	}
	return terminal(fd)
}

// ours reports whether this process is in the foreground.
func (t terminal) ours() bool {
	group, err := unix.IoctlGetUint32(int(t), unix.TIOCGPGRP)
	return err == nil && int(group) == unix.Getpgrp()
}

// give puts a process group in the foreground, even if the caller is not.
func (t terminal) give(group int) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var blocked, before unix.Sigset_t
	blocked.Val[0] = 1 << (unix.SIGTTOU - 1)
	_ = unix.PthreadSigmask(unix.SIG_BLOCK, &blocked, &before)
	_ = unix.IoctlSetPointerInt(int(t), unix.TIOCSPGRP, group) // it may have hung up
	_ = unix.PthreadSigmask(unix.SIG_SETMASK, &before, nil)
}

// interactive is false in a pipeline, whose other members may need the
// terminal. There the command gets it only when it stops for want of it.
func interactive(stdio [3]*os.File) bool {
	_, notTerminal := unix.IoctlGetTermios(int(stdio[0].Fd()), unix.TCGETS)
	output, err := stdio[1].Stat()
	return notTerminal == nil && err == nil && output.Mode()&(fs.ModeNamedPipe|fs.ModeSocket) == 0
}

// relay passes on a signal that Postern received. A terminal's signals go to the whole group.
func (j *Jail) relay(s syscall.Signal) {
	switch s {
	case unix.SIGCONT:
		j.resume()
	case unix.SIGINT, unix.SIGQUIT, unix.SIGTSTP, unix.SIGWINCH:
		_ = j.send(order{Signal: s, Group: true})
	default:
		_ = j.send(order{Signal: s})
	}
}

func (j *Jail) resume() {
	give := j.wantsTerminal && j.tty.ours()
	j.hasTerminal = j.hasTerminal || give
	_ = j.send(order{Signal: unix.SIGCONT, Group: true, Terminal: give})
}

// stopped makes Postern's job stop with the command, so that the user's shell takes over.
func (j *Jail) stopped(cause syscall.Signal) {
	if j.tty == noTerminal {
		return
	}
	needsTerminal := cause == unix.SIGTTIN || cause == unix.SIGTTOU
	j.wantsTerminal = j.wantsTerminal || needsTerminal
	j.takeTerminal()
	session, _ := unix.Getsid(0)
	switch noShell := session == unix.Getpgrp(); {
	case j.tty.ours() && (needsTerminal || noShell):
		j.resume()
	case !noShell:
		_ = unix.Kill(0, unix.SIGSTOP)
	}
}

func (j *Jail) takeTerminal() {
	if j.hasTerminal {
		j.tty.give(unix.Getpgrp())
		j.hasTerminal = false
	}
}
