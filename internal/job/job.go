// Package job runs one command in a jail, behind a proxy of its own.
package job

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/postern-proxy/postern/internal/hatch"
	"github.com/postern-proxy/postern/internal/jail"
	"github.com/postern-proxy/postern/internal/service"
	"github.com/postern-proxy/postern/internal/telemetry"
	"github.com/postern-proxy/postern/internal/trust"
	"github.com/postern-proxy/postern/rules"
)

// Job is a command and the policy that it runs under.
type Job struct {
	Policy *rules.Policy
	Args   []string
	Env    []string // from Environment or ServerEnvironment
	Dir    string   // "" for this process's working folder
	Log    string   // "" for a new file in the state folder
	// Stdio is set for a local server, which gets none of this process's streams, terminal or signals.
	Stdio *[3]*os.File
	// ReadOnly names further files that the command must not change.
	ReadOnly []string

	UnixSockets bool // see jail.Spec
}

// Running is a started Job. Call Wait, and then Close.
type Running struct {
	Service *service.Service
	Log     *telemetry.Log

	job      Job
	logFile  *os.File
	trustDir string
	jailed   *jail.Jail
	refused  summary
	observed atomic.Bool
	result   jail.Result
}

// Run returns the command's exit status. An error is Postern's own failure.
func (j Job) Run(ctx context.Context) (int, error) {
	running, err := j.Start()
	if err != nil {
		return 0, err
	}
	status, err := running.Wait(ctx)
	running.Close()
	if status != 0 && !j.UnixSockets && !jail.ClosesAllSockets() {
		fmt.Fprintln(os.Stderr, "postern: the command had no unix sockets, as this kernel cannot close only the host's; if it needs them, add --unix-sockets")
	}
	return status, err
}

// Start starts the command, whose calls are served during Wait.
func (j Job) Start() (*Running, error) {
	spec, err := j.spec()
	if err = cmp.Or(service.CheckSeals(j.Policy), err); err != nil { // before state_dir gets a log
		return nil, err
	}
	if files, found := jail.Recover(spec.State); found {
		fmt.Fprint(os.Stderr, "postern: an earlier run was killed, so the home folder gets its command's new files only now\n", filesText(files))
	}
	r := &Running{job: j, refused: summary{server: j.Stdio != nil}}
	if r.logFile, err = j.openLog(); err != nil {
		return nil, fmt.Errorf("opening the log: %w", err)
	}
	if info, err := os.Lstat(r.logFile.Name()); err == nil && info.Mode().IsRegular() && j.Log != "" {
		spec.ReadOnly = append(spec.ReadOnly, r.logFile.Name())
	}
	r.Log = telemetry.NewLog(r.logFile, func(line []byte, record *telemetry.Record) []byte {
		r.refused.add(record)
		if record.Route == rules.Observed {
			r.observed.Store(true)
		}
		return telemetry.JSON(line, record)
	})
	j.announceKeys()
	if j.UnixSockets && !jail.ClosesAllSockets() {
		fmt.Fprintln(os.Stderr, "postern: warning: with --unix-sockets on this kernel, the command can reach some of the host's unix sockets")
	}
	if err := r.launch(spec); err != nil {
		r.Close()
		return nil, err
	}
	return r, nil
}

func (r *Running) launch(spec jail.Spec) (err error) {
	if r.Service, err = service.Open(r.job.Policy, r.Log); err != nil {
		return err
	}
	kind := hatch.Run
	if r.job.Stdio != nil {
		kind = hatch.Stdio
	}
	r.Service.OpenHatch(kind)
	temp, err := filepath.Abs(os.TempDir())
	if err != nil || jail.Inside(temp, "/dev") { // the jail has its own /dev/shm
		temp = "/tmp"
	}
	if r.trustDir, err = os.MkdirTemp(temp, "postern-trust-"); err != nil {
		return err
	}
	if err := r.job.addTrust(&spec, r.trustDir); err != nil {
		return err
	}
	r.jailed, err = jail.Start(spec)
	return err
}

// Signal sends the command a signal, unless it has ended.
func (r *Running) Signal(s syscall.Signal) { _ = r.jailed.Signal(s) }

// Wait serves the command's calls until it ends, and returns its exit status.
func (r *Running) Wait(ctx context.Context) (int, error) {
	ctx, stop := context.WithCancel(ctx)
	served := make(chan error)
	go func() {
		n := r.jailed.Network
		err := r.Service.Serve(ctx, &service.Listeners{Transparent: []net.Listener{n.Transparent}, DNSPackets: n.DNSPackets, DNSStreams: n.DNSStreams}, 0)
		if err != nil {
			r.Signal(syscall.SIGKILL)
		}
		served <- err
	}()
	var err error
	r.result, err = r.jailed.Wait()
	stop()
	return r.result.Status, errors.Join(err, <-served)
}

// Close ends the proxy and the log, and says what was refused.
func (r *Running) Close() {
	_ = os.RemoveAll(r.trustDir)
	if r.Service != nil {
		r.Service.Close()
	}
	r.Log.Close()
	fmt.Fprint(os.Stderr, r.refused.text(r.logFile.Name()), filesText(r.result.Files), replacedText(r.result.Replaced))
	if r.observed.Load() {
		fmt.Fprintf(os.Stderr, "postern: to turn the observed calls into routes: postern learn %s\n", r.logFile.Name())
	}
	r.job.closeLog(r.logFile)
}

func (j Job) announceKeys() {
	told := map[string]bool{}
	for _, credential := range j.Policy.Credentials() {
		if name := credential.Env; name != "" && !told[name] {
			told[name] = true
			fmt.Fprintf(os.Stderr, "postern: adding the key in $%s to its preset's calls; the command gets a dummy\n", name)
		}
	}
}

func (j Job) addTrust(spec *jail.Spec, dir string) error {
	root, err := os.ReadFile(filepath.Join(j.Policy.Settings().StateDir, "ca.pem"))
	if err != nil {
		return err
	}
	spec.ReadOnly = append(spec.ReadOnly, dir)
	for _, variable := range trust.Env(dir) {
		spec.Env = append(spec.Env, variable.Name+"="+variable.Value)
	}
	spec.Env = lastWins(append(spec.Env, j.Env...))
	return trust.Export(root, dir)
}

func (j Job) openLog() (*os.File, error) {
	path := j.Log
	if path == "" {
		path = filepath.Join(j.Policy.Settings().StateDir, "runs", time.Now().UTC().Format("20060102-150405-")+rand.Text()[:6]+".jsonl")
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			return nil, err
		}
	}
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	// An earlier command could have left a symlink here, to have Postern write to a file that it cannot.
	if dir, err := filepath.Abs(j.Dir); err == nil && jail.Inside(filepath.Dir(path), dir) {
		return os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND|syscall.O_NOFOLLOW, 0o600)
	}
	return os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
}

// closeLog leaves no file in the state folder for a command that made no call.
func (j Job) closeLog(file *os.File) {
	if info, err := file.Stat(); err == nil && info.Size() == 0 && j.Log == "" {
		_ = os.Remove(file.Name())
	}
	_ = file.Close()
}
