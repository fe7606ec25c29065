package jail

import (
	"encoding/gob"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

const (
	initName = "postern-jail"
	// Init's descriptors: one for messages, and one that carries descriptors back.
	controlFD, handoverFD = 3, 4
)

// setup is the first message to init. Orders follow it.
type setup struct {
	Args, Env []string
	Dir       string
	View      view
	Terminal  bool // the command starts in the terminal's foreground

	UnixSockets bool
}

// An order has init signal the command.
type order struct {
	Signal   syscall.Signal
	Group    bool
	Terminal bool // first put it in the terminal's foreground
}

// A report is init's word to its parent. The first says whether the jail was made.
type report struct {
	Failure string
	Stopped syscall.Signal
	Ended   bool
	Status  int
}

// Taking over here keeps the main thread, and spares the jail the rest of the program's start.
func init() {
	if len(os.Args) == 1 && os.Args[0] == initName && os.Getpid() == 1 {
		runInit()
		os.Exit(0)
	}
}

func runInit() {
	control := os.NewFile(controlFD, "control")
	orders, reports := gob.NewDecoder(control), gob.NewEncoder(control)
	var s setup
	if orders.Decode(&s) != nil {
		return
	}
	catch(make(chan os.Signal, 1)) // the command may signal its init, to no effect
	tty := openTerminal()
	if err := s.build(); err != nil {
		_ = reports.Encode(report{Failure: err.Error()})
		return
	}
	pid, status, err := s.start(tty)
	if err != nil {
		_ = reports.Encode(report{Failure: err.Error()})
		return
	}
	_ = reports.Encode(report{})
	for fd := range 3 { // a pipe's other end must see the command close it
		_ = unix.Dup3(handoverFD, fd, 0)
	}
	if pid != 0 {
		go obey(orders, pid, tty)
		status = reap(pid, reports)
	}
	_ = reports.Encode(report{Ended: true, Status: status})
}

func (s setup) build() error {
	// Being undumpable closes /proc/1 to the command, which has the same user.
	if err := errors.Join(unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0), unix.CloseRange(controlFD, math.MaxUint32, unix.CLOSE_RANGE_CLOEXEC)); err != nil {
		return err
	}
	sockets, err := openNetwork()
	if err != nil {
		return err
	}
	skeleton, err := s.View.enter()
	if err != nil {
		return err
	}
	if err := os.Chdir(s.Dir); err != nil {
		return err
	}
	handed := append(sockets[:], skeleton)
	err = unix.Sendmsg(handoverFD, []byte{0}, unix.UnixRights(handed...), nil, 0)
	for _, fd := range handed {
		_ = unix.Close(fd)
	}
	return err
}

// start returns the command's process, or the status of a command that cannot be run.
func (s setup) start(tty terminal) (pid, status int, err error) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		runtime.LockOSThread() // never unlocked, so the confined thread ends here
		if err = confine(s.UnixSockets); err != nil {
			return
		}
		var failure error
		if pid, failure = s.forkExec(tty); failure != nil {
			status = 126
			if errors.Is(failure, exec.ErrNotFound) || errors.Is(failure, fs.ErrNotExist) {
				status = 127
			}
			fmt.Fprintf(os.Stderr, "postern: cannot run %q: %v\n", s.Args[0], failure)
		}
	}()
	<-done
	return pid, status, err
}

func (s setup) forkExec(tty terminal) (int, error) {
	for _, variable := range s.Env {
		if path, ok := strings.CutPrefix(variable, "PATH="); ok {
			_ = os.Setenv("PATH", path) // for LookPath
		}
	}
	path, err := exec.LookPath(s.Args[0])
	if err != nil && !errors.Is(err, exec.ErrDot) {
		return 0, errors.Unwrap(err)
	}
	attr := &syscall.ProcAttr{Env: s.Env, Files: []uintptr{0, 1, 2}, Sys: &syscall.SysProcAttr{Setpgid: true, Foreground: s.Terminal, Ctty: int(tty)}}
	pid, err := syscall.ForkExec(path, s.Args, attr)
	if errors.Is(err, unix.ENOEXEC) { // a script with no #! line
		return syscall.ForkExec("/bin/sh", append([]string{"sh", path}, s.Args[1:]...), attr)
	}
	return pid, err
}

// obey ends init, and with it the whole jail, when the parent has gone.
func obey(orders *gob.Decoder, pid int, tty terminal) {
	for {
		var o order
		if orders.Decode(&o) != nil {
			os.Exit(1)
		}
		if o.Terminal {
			tty.give(pid)
		}
		if o.Group {
			_ = unix.Kill(-pid, o.Signal)
		} else {
			_ = unix.Kill(pid, o.Signal)
		}
	}
}

// reap returns the command's status once no process is left.
func reap(command int, reports *gob.Encoder) (status int) {
	for {
		var state unix.WaitStatus
		pid, err := unix.Wait4(-1, &state, unix.WUNTRACED|unix.WALL, nil)
		switch {
		case errors.Is(err, unix.ECHILD):
			return status
		case pid != command:
		case state.Stopped():
			_ = reports.Encode(report{Stopped: state.StopSignal()})
		default:
			if status = state.ExitStatus(); state.Signaled() {
				status = 128 + int(state.Signal())
			}
			_ = unix.Kill(-1, unix.SIGKILL) // as process 1 of the jail: all that is left in it
		}
	}
}

// catch leaves ignored signals alone, so that the command inherits the effect of nohup.
func catch(signals chan<- os.Signal) {
	for _, s := range []os.Signal{unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGUSR1, unix.SIGUSR2, unix.SIGWINCH, unix.SIGTSTP, unix.SIGCONT} {
		if !signal.Ignored(s) {
			signal.Notify(signals, s)
		}
	}
}
