// Package rig runs the real postern binary between test clients and test origins, all on loopback.
//
//	lab := rig.New(t)
//	api := lab.Origin("api.example.com", handler)
//	proxy := lab.Start("routes:\n" + api.Route(lab.Key()))
//	proxy.Client(rig.HTTP2).Get(api.URL + "/v1").Want(200, "hello")
//
// Everything ends with the test, and a data race or panic in the binary fails it.
package rig

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/postern-proxy/postern/internal/testenv"
)

// Secret is the value of the credential that Lab.Key configures.
const Secret = "sk-planted-7Qz4Lw9Xr2Vb6Nd8"

// Patience bounds every wait. It is long because it passes only when a test fails.
const Patience = 30 * time.Second

// Lab is the world around one proxy: its folder, its DNS and the CA of its origins.
type Lab struct {
	Dir string // holds the config, so relative paths in it start here
	CA  *testenv.CA
	DNS *DNS
	// Stdout, if set before Start, takes the log in place of the file that Proxy.Lines reads.
	Stdout *os.File
	// Transparent, if set before Start, is the address of the transparent listener.
	Transparent string
	// Admin, if set before Start, is the address of the admin listener.
	Admin string
	// Nameserver, if set before Start, is the address of the DNS listener.
	Nameserver string
	// Upstream, if set before Start, holds more settings of the upstream key, as in `proxy: URL`.
	Upstream string
	// Flags, if set before Start, are given to serve.
	Flags []string

	t *testing.T
}

// New returns an empty Lab.
func New(t *testing.T) *Lab {
	t.Helper()
	return &Lab{Dir: t.TempDir(), CA: testenv.NewCA(t), DNS: startDNS(t), t: t}
}

// Write makes or replaces a file in the Lab's folder, and returns its path.
func (l *Lab) Write(name, content string) string {
	l.t.Helper()
	path := filepath.Join(l.Dir, name)
	Check(l.t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

// Key writes Secret to the file "key", and returns the route setting that sends it as a bearer token.
func (l *Lab) Key() string {
	l.t.Helper()
	l.Write("key", Secret+"\n")
	return "credential: {file: key}"
}

// Check ends the test if err is not nil.
func Check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Equal fails the test, and lets it go on, unless got is want.
func Equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %.300q, want %.300q", what, fmt.Sprint(got), fmt.Sprint(want))
	}
}

// Eventually waits until done is true.
func Eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for giveUp := time.Now().Add(Patience); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(giveUp) {
			t.Fatal("gave up waiting for " + what)
		}
	}
}
