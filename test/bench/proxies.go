//go:build linux

package main

import (
	"os"
	"path/filepath"
)

// A proxy is one way of running one program. It listens at proxyAddress.
type proxy struct {
	name    string
	program string // for -proxies
	// command returns the command line, and may first start what the proxy depends on.
	command func(l *lab) []string
	roots   string // the lab's file that holds the CA which clients must trust
	reverse bool   // clients send no CONNECT
}

var (
	postern           = posternVariant("Postern", "postern.yaml", nil)
	posternBaseline   = posternVariant("Postern with a file", "postern.yaml", nil)
	posternWithVault  = posternVariant("Postern with Vault", "postern-vault.yaml", (*lab).needVault)
	posternWithLeases = posternVariant("Postern with leases", "postern-lease.yaml", (*lab).needVault)
	posternWithGate   = posternVariant("Postern with the gate", gateConfig, (*lab).needTools)
	posternSmallFleet = posternWithFleet("Postern with ten", smallFleet)
	posternLargeFleet = posternWithFleet("Postern with 10,000", largeFleet)

	squid = proxy{name: "Squid", program: "squid", roots: "ca.pem", command: func(l *lab) []string {
		l.render("hosts")
		return []string{l.debianProgram("squid"), "-N", "-d1", "-f", l.render("squid.conf")}
	}}
	nginx = proxy{name: "nginx", program: "nginx", roots: "ca.pem", reverse: true, command: func(l *lab) []string {
		return []string{l.debianProgram("nginx"), "-c", l.render("nginx.conf")}
	}}
)

func posternVariant(name, config string, prepare func(*lab)) proxy {
	return proxy{name: name, program: "postern", roots: "state/ca.pem", command: func(l *lab) []string {
		if prepare != nil {
			prepare(l)
		}
		return []string{
			"env", "POSTERN_CPU_PROFILE=" + l.opts.cpuProfile, "POSTERN_MUTEX_PROFILE=" + l.opts.mutexProfile,
			l.opts.binary, "serve", "--config", l.render(config),
		}
	}}
}

func (l *lab) debianProgram(name string) string {
	path := filepath.Join("/usr/sbin", name)
	if _, err := os.Stat(path); err != nil {
		l.t.Fatal(err, "\n"+installHint)
	}
	return path
}

const installHint = "On Debian, the benchmark's peers come from: apt-get install squid-openssl nginx"
