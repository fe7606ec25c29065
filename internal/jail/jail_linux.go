package jail

import (
	"encoding/gob"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"os/signal"
	"syscall"

	"golang.org/x/sys/unix"
)

const advice = `The command was not run. The jail needs Linux 5.12 or later and unprivileged user namespaces:
  Ubuntu 24.04 and later: give postern an AppArmor profile with "userns,", or set kernel.apparmor_restrict_unprivileged_userns=0
  Docker: --security-opt seccomp=unconfined --security-opt apparmor=unconfined --security-opt systempaths=unconfined
  elsewhere: set user.max_user_namespaces above 0, and kernel.unprivileged_userns_clone=1 if it exists
One jail cannot run inside another`

// Jail is a running command.
type Jail struct {
	Network Network

	plan     *plan
	init     *exec.Cmd
	control  *os.File
	orders   *gob.Encoder
	reports  *gob.Decoder
	skeleton *os.File

	signals                    chan os.Signal
	tty                        terminal
	wantsTerminal, hasTerminal bool
}

// Start makes the jail and starts the command in it. If it fails, the command
// has not run. Otherwise the caller must serve the Network and call Wait.
func Start(spec Spec) (*Jail, error) {
	if err := errors.Join(Supported(), spec.check()); err != nil {
		return nil, err
	}
	plan, err := newPlan(spec)
	if err != nil {
		return nil, err
	}
	j := &Jail{plan: plan, tty: noTerminal, signals: make(chan os.Signal, 16)}
	if spec.Foreground {
		catch(j.signals)
		j.tty, j.wantsTerminal = openTerminal(), interactive(spec.Stdio)
		j.hasTerminal = j.wantsTerminal && j.tty.ours()
	}
	if err := j.launch(spec); err != nil {
		_ = plan.liftSeals() // no command has run
		plan.locker.dropKeeper()
		j.close()
		return nil, fmt.Errorf("cannot make the jail: %w\n%s", err, advice)
	}
	return j, nil
}

func (s Spec) check() error {
	if len(s.Args) == 0 {
		return errors.New("there is no command to run")
	}
	for _, file := range s.Stdio {
		if info, err := file.Stat(); err != nil || info.IsDir() { // a folder would lead to the host's own view
			return errors.New("standard input, output and error must be open, and not folders")
		}
	}
	return nil
}

func socketPair() (ours, theirs *os.File, err error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, err
	}
	return os.NewFile(uintptr(pair[0]), "jail"), os.NewFile(uintptr(pair[1]), "jail"), nil
}

func (j *Jail) launch(spec Spec) error {
	control, theirControl, err := socketPair()
	if err != nil {
		return err
	}
	j.control, j.orders, j.reports = control, gob.NewEncoder(control), gob.NewDecoder(control)
	handover, theirHandover, err := socketPair()
	if err != nil {
		return errors.Join(err, theirControl.Close())
	}
	defer handover.Close()
	j.init = initCommand(spec, theirControl, theirHandover)
	err = j.init.Start()
	_, _ = theirControl.Close(), theirHandover.Close()
	if err != nil {
		return err
	}
	if err := j.orders.Encode(setup{Args: spec.Args, Env: spec.Env, Dir: j.plan.dir, View: j.plan.view, Terminal: j.hasTerminal, UnixSockets: spec.UnixSockets}); err != nil {
		return err
	}
	var first report
	if err := j.reports.Decode(&first); err != nil {
		return err
	}
	if first.Failure != "" {
		return errors.New(first.Failure)
	}
	return j.receive(handover)
}

func initCommand(spec Spec, files ...*os.File) *exec.Cmd {
	uid, gid := os.Geteuid(), os.Getegid()
	return &exec.Cmd{
		Path: "/proc/self/exe", Args: []string{initName}, Env: []string{}, Dir: "/",
		Stdin: spec.Stdio[0], Stdout: spec.Stdio[1], Stderr: spec.Stdio[2], ExtraFiles: files,
		SysProcAttr: &syscall.SysProcAttr{
			Cloneflags:  unix.CLONE_NEWUSER | unix.CLONE_NEWNET | unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWIPC,
			UidMappings: []syscall.SysProcIDMap{{ContainerID: uid, HostID: uid, Size: 1}},
			GidMappings: []syscall.SysProcIDMap{{ContainerID: gid, HostID: gid, Size: 1}},
			AmbientCaps: []uintptr{unix.CAP_SYS_ADMIN, unix.CAP_NET_ADMIN, unix.CAP_NET_BIND_SERVICE, unix.CAP_SETPCAP, unix.CAP_SYS_RESOURCE, unix.CAP_DAC_OVERRIDE},
			Setpgid:     spec.Foreground,
			Setsid:      !spec.Foreground,
		},
	}
}

// receive takes the Network's sockets and the skeleton from init.
func (j *Jail) receive(handover *os.File) error {
	const count = 4
	rights := make([]byte, unix.CmsgSpace(4*count))
	_, n, _, _, err := unix.Recvmsg(int(handover.Fd()), make([]byte, 1), rights, unix.MSG_CMSG_CLOEXEC)
	if err != nil {
		return err
	}
	header, data, _, err := unix.ParseOneSocketControlMessage(rights[:max(n, unix.SizeofCmsghdr)])
	if err != nil {
		return err
	}
	fds, err := unix.ParseUnixRights(&unix.SocketControlMessage{Header: header, Data: data})
	if err != nil || len(fds) != count {
		return errors.New("the jail's sockets did not arrive")
	}
	var files [count]*os.File
	for i, fd := range fds {
		files[i] = os.NewFile(uintptr(fd), "jail")
	}
	var errs [3]error
	j.Network.Transparent, errs[0] = net.FileListener(files[0])
	j.Network.DNSPackets, errs[1] = net.FilePacketConn(files[1])
	j.Network.DNSStreams, errs[2] = net.FileListener(files[2])
	j.skeleton = files[3]
	return errors.Join(errors.Join(errs[:]...), files[0].Close(), files[1].Close(), files[2].Close())
}

// Signal sends the command a signal.
func (j *Jail) Signal(s os.Signal) error {
	number, ok := s.(syscall.Signal)
	if !ok {
		return fmt.Errorf("%v is not a system signal", s)
	}
	return j.send(order{Signal: number})
}

func (j *Jail) send(o order) error { return j.orders.Encode(o) }

// Wait returns when the command has ended and all that it started has been killed.
func (j *Jail) Wait() (Result, error) {
	defer j.close()
	reports := make(chan report)
	go j.listen(reports)
	for {
		select {
		case s := <-j.signals:
			j.relay(s.(syscall.Signal))
		case r, alive := <-reports:
			switch {
			case !alive:
				_ = j.init.Process.Kill()
				_, _ = j.init.Process.Wait() // returns once no process is left
				return j.result(0), errors.New("the jail's init ended before the command did")
			case r.Ended:
				return j.result(r.Status), nil
			}
			j.stopped(r.Stopped)
		}
	}
}

func (j *Jail) result(status int) Result {
	return Result{Status: status, Replaced: j.plan.liftSeals(), Files: j.plan.keep(j.skeleton)}
}

func (j *Jail) listen(reports chan<- report) {
	defer close(reports)
	for ended := false; !ended; {
		var r report
		if j.reports.Decode(&r) != nil {
			return
		}
		reports <- r
		ended = r.Ended
	}
}

func (j *Jail) close() {
	if j.init != nil && j.init.Process != nil {
		_ = j.init.Process.Kill()
		go j.init.Wait() //nolint:errcheck // taking namespaces apart is slow, and tells nothing
	}
	j.takeTerminal()
	if j.tty != noTerminal {
		_ = unix.Close(int(j.tty))
	}
	signal.Stop(j.signals)
	_, _ = j.control.Close(), j.skeleton.Close()
	j.plan.release()
}
