// Package job runs one command in a jail, behind a proxy of its own.
package job

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/postern-proxy/postern/internal/jail"
	"github.com/postern-proxy/postern/internal/service"
	"github.com/postern-proxy/postern/internal/telemetry"
	"github.com/postern-proxy/postern/internal/trust"
	"github.com/postern-proxy/postern/rules"
)

// Job is a command and the policy that it runs under. It has this process's
// working folder, standard streams, terminal and signals.
type Job struct {
	Policy *rules.Policy
	Args   []string
	Env    []string // from Environment
	Log    string   // "" for a new file in the state folder

	UnixSockets bool // see jail.Spec
}

// Run returns the command's exit status. An error is Postern's own failure.
func (j Job) Run(ctx context.Context) (int, error) {
	spec, err := j.spec()
	if err != nil {
		return 0, err
	}
	logFile, err := j.openLog()
	if err != nil {
		return 0, fmt.Errorf("opening the log: %w", err)
	}
	defer j.closeLog(logFile)
	if info, err := os.Lstat(logFile.Name()); err == nil && info.Mode().IsRegular() && j.Log != "" {
		spec.ReadOnly = append(spec.ReadOnly, logFile.Name())
	}
	var refused summary
	observed := false
	log := telemetry.NewLog(logFile, func(line []byte, r *telemetry.Record) []byte {
		refused.add(r)
		observed = observed || r.Route == rules.Observed
		return telemetry.JSON(line, r)
	})
	j.announceKeys()
	if j.UnixSockets && !jail.ClosesAllSockets() {
		fmt.Fprintln(os.Stderr, "postern: warning: with --unix-sockets on this kernel, the command can reach some of the host's unix sockets")
	}
	result, err := j.serve(ctx, spec, log)
	log.Close()
	fmt.Fprint(os.Stderr, refused.text(logFile.Name()), filesText(result))
	if observed {
		fmt.Fprintf(os.Stderr, "postern: to turn the observed calls into routes: postern learn %s\n", logFile.Name())
	}
	if result.Status != 0 && !j.UnixSockets && !jail.ClosesAllSockets() {
		fmt.Fprintln(os.Stderr, "postern: the command had no unix sockets, as this kernel cannot close only the host's; if it needs them, add --unix-sockets")
	}
	return result.Status, err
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

func (j Job) serve(ctx context.Context, spec jail.Spec, log *telemetry.Log) (jail.Result, error) {
	proxy, err := service.Open(j.Policy, log)
	if err != nil {
		return jail.Result{}, err
	}
	defer proxy.Close()
	temp, err := filepath.Abs(os.TempDir())
	if err != nil || jail.Inside(temp, "/dev") { // the jail has its own /dev/shm
		temp = "/tmp"
	}
	trustDir, err := os.MkdirTemp(temp, "postern-trust-")
	if err != nil {
		return jail.Result{}, err
	}
	defer os.RemoveAll(trustDir)
	if err := j.addTrust(&spec, trustDir); err != nil {
		return jail.Result{}, err
	}
	jailed, err := jail.Start(spec)
	if err != nil {
		return jail.Result{}, err
	}
	ctx, stop := context.WithCancel(ctx)
	served := make(chan error)
	go func() {
		n := jailed.Network
		err := proxy.Serve(ctx, &service.Listeners{Transparent: []net.Listener{n.Transparent}, DNSPackets: n.DNSPackets, DNSStreams: n.DNSStreams}, 0)
		if err != nil {
			_ = jailed.Signal(syscall.SIGKILL)
		}
		served <- err
	}()
	result, err := jailed.Wait()
	stop()
	return result, errors.Join(err, <-served)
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
	if dir, err := os.Getwd(); err == nil && jail.Inside(filepath.Dir(path), dir) {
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
