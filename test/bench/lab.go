//go:build linux

package main

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"embed"
	"encoding/pem"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"text/template"
	"time"

	"github.com/postern-proxy/postern/internal/testenv"
)

// The namespace is ours alone, so ports can be fixed.
const (
	originPort      = ":8443"
	originHost      = "api.example.com"
	originAuthority = originHost + originPort
	originAddress   = "127.0.0.1" + originPort
	proxyAddress    = "127.0.0.1:3128"
	toolsAddress    = "127.0.0.1:8444"
)

// trialSlack is what a trial may take beyond its measured time, to connect and warm up.
const trialSlack = time.Minute

//go:embed configs
var configFiles embed.FS

var configs = template.Must(template.ParseFS(configFiles, "configs/*"))

// A lab is what outlasts a trial: the folder, the origin and Vault.
type lab struct {
	t         testenv.T
	opts      options
	proxyCore string
	dir       string
	secret    string
	vault     string // its address, once a proxy has needed it
	pinned    bool   // whether the MCP server runs, with its tools pinned

	originRoots *x509.CertPool
}

func openLab(t testenv.T, opts options, proxyCore string) *lab {
	// 108 characters, as long as the longer API keys in use.
	secret := "sk-" + (strings.ToLower(rand.Text()) + rand.Text() + strings.ToLower(rand.Text()) + rand.Text()) + "0"
	l := &lab{t: t, opts: opts, proxyCore: proxyCore, dir: t.TempDir(), secret: secret}
	l.write("secret", []byte(secret+"\n"))
	ca := testenv.NewCA(t)
	l.write("ca.pem", certificatePEM(ca.Root()))
	l.writeKeyPair("signer.pem", ca.Root())
	l.writeKeyPair("leaf.pem", ca.Leaf(originHost))
	for _, p := range []page{smallPage, largePage} {
		l.write("pages"+p.request.URL.Path, p.body)
	}
	if opts.more {
		l.serve(originAddress, goOrigin(secret), ca.Leaf(originHost, tunnelHost, "*"+manyDomain))
	} else {
		l.start("origin", originAddress, l.debianProgram("nginx"), "-c", l.render("origin.conf"))
	}
	l.originRoots = ca.Pool
	l.checkOriginNeedsCredential()
	return l
}

// checkOriginNeedsCredential is what lets a good reply prove that the proxy added the credential.
func (l *lab) checkOriginNeedsCredential() {
	ctx, cancel := context.WithTimeout(l.t.Context(), trialSlack)
	defer cancel()
	conn, err := client{address: originAddress, host: originHost, roots: l.originRoots}.open(ctx)
	l.must(err)
	reply, err := conn.send(smallPage)
	l.must(err)
	if reply.StatusCode != http.StatusUnauthorized {
		l.t.Fatal("the origin answered a call that had no credential with", reply.Status)
	}
}

func (l *lab) needVault() {
	if l.vault != "" {
		return
	}
	vault := testenv.StartVault(l.t)
	_, err := vault.Client.KVv2("secret").Put(l.t.Context(), "bench", map[string]any{"key": l.secret})
	l.must(err)
	vault.MountLeased(func() string { return l.secret })
	l.write("vault-token", []byte(vault.Token))
	l.vault = vault.Address
}

// measure starts p afresh on the proxy's core, so that no trial inherits another's heap.
func (l *lab) measure(r row, p proxy) float64 {
	l.must(os.RemoveAll(l.path("calls.log"))) // Squid would append for the whole run
	process, pid := l.start("proxy", proxyAddress, append([]string{"taskset", "-c", l.proxyCore}, p.command(l)...)...)
	defer process.Stop()
	rootsPEM, err := os.ReadFile(l.path(p.roots))
	l.must(err)
	roots := x509.NewCertPool()
	if l.opts.more {
		roots = l.originRoots.Clone() // for tunnels and direct calls
	}
	roots.AppendCertsFromPEM(rootsPEM)

	ctx, hangUp := context.WithTimeout(l.t.Context(), l.opts.duration+trialSlack)
	defer hangUp()
	cost, err := r.measure(ctx, trial{
		client:   client{address: proxyAddress, host: originHost, roots: roots, tunnel: !p.reverse},
		pid:      pid,
		duration: l.opts.duration,
		lab:      l,
	})
	if err != nil {
		l.t.Fatal(fmt.Sprintf("%s through %s: %v\n%s", r.name, p.name, err, l.lastOutput("proxy")))
	}
	return cost
}

// start runs a server with its output in a file, and waits until it listens at address.
func (l *lab) start(role, address string, command ...string) (process *testenv.Process, pid int) {
	output, err := os.Create(l.path(role + ".log"))
	l.must(err)
	defer output.Close()
	cmd := exec.Command(command[0], command[1:]...)
	// The user's GOGC, VAULT_ADDR and the like must not shape a figure.
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + l.dir}
	cmd.Stdout, cmd.Stderr = output, output
	process = testenv.Start(l.t, cmd)
	if !process.AwaitPort(address) {
		l.t.Fatal(fmt.Sprintf("%s did not start:\n%s%s", cmd, l.lastOutput(role), installHint))
	}
	return process, cmd.Process.Pid
}

// serve runs a server in this process, with TLS if it is given a certificate.
func (l *lab) serve(address string, handler http.Handler, leaf ...tls.Certificate) {
	listener, err := new(net.ListenConfig).Listen(l.t.Context(), "tcp", address)
	l.must(err)
	if leaf != nil {
		listener = tls.NewListener(listener, &tls.Config{Certificates: leaf, NextProtos: []string{"h2", "http/1.1"}})
	}
	server := &http.Server{Handler: handler, ReadHeaderTimeout: trialSlack}
	l.t.Cleanup(func() { _ = server.Close() })
	go func() { _ = server.Serve(listener) }()
}

func (l *lab) lastOutput(role string) []byte {
	output, err := os.ReadFile(l.path(role + ".log"))
	l.must(err)
	return output[max(0, len(output)-2000):]
}

// render writes the template of that name to the file of that name, and returns its path.
func (l *lab) render(name string) string {
	var text strings.Builder
	l.must(configs.Option("missingkey=error").ExecuteTemplate(&text, name, map[string]any{
		"Dir":                l.dir,
		"Secret":             l.secret,
		"VaultAddress":       l.vault,
		"OriginHost":         originHost,
		"OriginAuthority":    originAuthority,
		"OriginAddress":      originAddress,
		"ToolsAddress":       toolsAddress,
		"TransparentAddress": transparentAddress,
		"DNSAddress":         dnsAddress,
		"TunnelHost":         tunnelHost,
		"ManyDomain":         manyDomain,
		"ManyHosts":          manyHosts,
		"OriginPort":         originPort,
		"ProxyAddress":       proxyAddress,
	}))
	l.write(name, []byte(text.String()))
	return l.path(name)
}

func (l *lab) writeKeyPair(name string, pair tls.Certificate) {
	key, err := x509.MarshalPKCS8PrivateKey(pair.PrivateKey)
	l.must(err)
	l.write(name, append(certificatePEM(pair), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})...))
}

func certificatePEM(pair tls.Certificate) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: pair.Leaf.Raw})
}

func (l *lab) write(name string, content []byte) {
	l.must(os.MkdirAll(filepath.Dir(l.path(name)), 0o700))
	l.must(os.WriteFile(l.path(name), content, 0o600))
}

func (l *lab) path(name string) string { return filepath.Join(l.dir, name) }

func (l *lab) must(err error) {
	if err != nil {
		l.t.Fatal(err)
	}
}
