package rig

import (
	"cmp"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/postern-proxy/postern/internal/testenv"
)

// Proxy is a running `postern serve`.
type Proxy struct {
	Address string // of the explicit port
	CAFile  string
	Roots   *x509.CertPool

	t       *testing.T
	lab     *Lab
	cmd     *exec.Cmd
	process *testenv.Process
	metrics string
}

// Configure writes postern.yaml: config, and the keys listen, state_dir and upstream.
func (l *Lab) Configure(config string) {
	l.t.Helper()
	transparent := ""
	if l.Transparent != "" {
		transparent = strconv.Quote(l.Transparent)
	}
	more := ""
	if l.Admin != "" {
		more = ", admin: " + strconv.Quote(l.Admin)
	}
	if l.Nameserver != "" {
		more += ", dns: " + strconv.Quote(l.Nameserver)
	}
	l.Write("postern.yaml", fmt.Sprintf(`listen: {proxy: "127.0.0.1:0", metrics: "127.0.0.1:0", transparent: [%s]%s}
state_dir: state
upstream: {ca_file: %q, dns: [%q], %s}
%s`, transparent, more, l.CA.File, l.DNS.Address, l.Upstream, config))
}

// Start runs the proxy with config, as Configure completes it.
func (l *Lab) Start(config string) *Proxy {
	l.t.Helper()
	l.Configure(config)
	p := &Proxy{t: l.t, lab: l, CAFile: filepath.Join(l.Dir, "state", "ca.pem"), Roots: x509.NewCertPool()}
	p.start()
	p.Roots.AppendCertsFromPEM([]byte(p.read("state/ca.pem")))
	return p
}

func (p *Proxy) start() {
	p.t.Helper()
	p.cmd = exec.Command(testenv.Postern(p.t), append([]string{"serve"}, p.lab.Flags...)...)
	p.cmd.Dir, p.cmd.Env = p.lab.Dir, []string{"HOME=" + p.lab.Dir, "GORACE=atexit_sleep_ms=0"}
	p.cmd.Stdout, p.cmd.Stderr = cmp.Or(p.lab.Stdout, p.create("stdout")), p.create("stderr")
	p.process = testenv.Start(p.t, p.cmd)
	p.t.Cleanup(func() {
		p.checkHealth()
		if p.t.Failed() {
			p.t.Logf("postern's log:\n%.4000s", p.read("stdout"))
		}
	})
	if !p.process.Await(func() bool { return p.listener("metrics") != "" }) {
		p.t.Fatalf("postern did not start:\n%s", p.read("stderr"))
	}
	p.Address, p.metrics = p.listener("proxy"), p.listener("metrics")
}

func (p *Proxy) listener(key string) string {
	if match := regexp.MustCompile(key + ` listening on (\S+)\n`).FindStringSubmatch(p.read("stderr")); match != nil {
		return match[1]
	}
	return ""
}

func (p *Proxy) checkHealth() {
	if stderr := p.read("stderr"); strings.Contains(stderr, "DATA RACE") || strings.Contains(stderr, "goroutine ") {
		p.t.Errorf("postern raced or panicked:\n%s", stderr)
	}
}

func (p *Proxy) create(name string) *os.File {
	file, err := os.Create(filepath.Join(p.lab.Dir, name))
	Check(p.t, err)
	p.t.Cleanup(func() { _ = file.Close() })
	return file
}

func (p *Proxy) read(name string) string {
	content, err := os.ReadFile(filepath.Join(p.lab.Dir, name))
	Check(p.t, err)
	return string(content)
}

// PID is the proxy's process id.
func (p *Proxy) PID() int { return p.cmd.Process.Pid }

// Signal sends the proxy a signal.
func (p *Proxy) Signal(signal syscall.Signal) { Check(p.t, p.cmd.Process.Signal(signal)) }

// Wait waits for the proxy to exit, and returns its exit code.
func (p *Proxy) Wait() int {
	p.process.Await(func() bool { return false })
	p.process.Kill()
	return p.cmd.ProcessState.ExitCode()
}

// Stop drains the proxy, after which its log is complete.
func (p *Proxy) Stop() {
	p.t.Helper()
	p.process.Stop()
	Equal(p.t, "postern's exit code", p.cmd.ProcessState.ExitCode(), 0)
}

// Restart runs a new process on new ports, with an empty log. Roots stays as it was.
func (p *Proxy) Restart() {
	p.t.Helper()
	p.Stop()
	p.checkHealth()
	p.start()
}

// Crash is Restart by SIGKILL.
func (p *Proxy) Crash() {
	p.t.Helper()
	p.process.Kill()
	p.checkHealth()
	p.start()
}

// Output is all that the proxy has written to standard output and standard error.
func (p *Proxy) Output() string { return p.read("stdout") + p.read("stderr") }

// Line is one line of the log.
type Line struct {
	ID, Event, Sandbox, Route, Host, Method, Refusal, Cause, Stage, Tool, Class string

	Status        int
	Credential    bool
	VaultVersion  int `json:"vault_version"`
	RequestBytes  int `json:"request_bytes"`
	ResponseBytes int `json:"response_bytes"`
}

// Lines waits until the log has at least n lines, and returns them all.
func (p *Proxy) Lines(n int) []Line {
	p.t.Helper()
	var text string
	Eventually(p.t, fmt.Sprint(n, " log lines"), func() bool {
		text = p.read("stdout")
		return strings.Count(text, "\n") >= n
	})
	var lines []Line
	for raw := range strings.Lines(text[:strings.LastIndexByte(text, '\n')+1]) {
		var line Line
		Check(p.t, json.Unmarshal([]byte(raw), &line))
		lines = append(lines, line)
	}
	return lines
}

// Page returns a page of the metrics listener, such as /metrics or /readyz.
func (p *Proxy) Page(path string) string {
	p.t.Helper()
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: Patience}
	response, err := client.Get("http://" + p.metrics + path)
	Check(p.t, err)
	defer response.Body.Close()
	page, err := io.ReadAll(response.Body)
	Check(p.t, err)
	return string(page)
}

// Metric adds up the series of a metric that have all the labels, each written like `code="dns_failed"`.
func (p *Proxy) Metric(name string, labels ...string) (sum float64) {
	p.t.Helper()
	for _, series := range regexp.MustCompile(`(?m)^`+name+`(\{.*\})? (\S+)$`).FindAllStringSubmatch(p.Page("/metrics"), -1) {
		if !slices.ContainsFunc(labels, func(label string) bool { return !strings.Contains(series[1], label) }) {
			value, err := strconv.ParseFloat(series[2], 64)
			Check(p.t, err)
			sum += value
		}
	}
	return sum
}
