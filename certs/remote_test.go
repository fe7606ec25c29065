package certs

import (
	"context"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"net"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/postern-proxy/postern/internal/testenv"
)

// faultyRemote signs for a day. It can hang, and edit can spoil what it signs.
type faultyRemote struct {
	root  *signer
	edit  func(*x509.Certificate)
	down  atomic.Bool
	asked atomic.Int32
}

func (f *faultyRemote) SignIntermediate(ctx context.Context, request Request) ([]byte, error) {
	f.asked.Add(1)
	if f.down.Load() {
		<-ctx.Done()
		return nil, ctx.Err()
	}
	block, _ := pem.Decode(request.CSR)
	template := caTemplate("Intermediate", day, 0)
	constrain(template, request.PermittedDomains)
	if f.edit != nil {
		f.edit(template)
	}
	return encodeCerts(must(f.root.sign(template, must(x509.ParseCertificateRequest(block.Bytes)).PublicKey)), f.root.top()), nil
}

func TestIntermediateServesThroughAnOutageToItsEndAndThenRecovers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		remote := &faultyRemote{root: must(newRoot())}
		var warnings atomic.Int32
		a := open(t, Options{Dir: t.TempDir(), Remote: remote, Warn: func(error) { warnings.Add(1) }})
		remote.down.Store(true)
		time.Sleep(12*time.Hour + time.Second) // a renewal hangs
		start := time.Now()
		if verified(t, a, host, 0); time.Since(start) > 0 {
			t.Error("a handshake waited for the renewal")
		}
		time.Sleep(12*time.Hour - time.Minute)
		verified(t, a, "other.test", 0)
		if asked := remote.asked.Load(); asked < 500 || asked > 800 || warnings.Load() == 0 {
			t.Errorf("%d attempts and %d warnings in 12 hours, want about one a minute", asked, warnings.Load())
		}
		time.Sleep(5 * time.Minute)
		// Waiting on a mutex would stop the fake clock.
		for synctest.Wait(); !a.issuer.renewing.TryLock(); synctest.Wait() {
			time.Sleep(time.Second)
		}
		a.issuer.renewing.Unlock()
		if _, err := a.Leaf(t.Context(), host); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("after expiry: %v", err)
		}
		remote.down.Store(false)
		time.Sleep(2 * time.Minute)
		verified(t, a, host, 0)
	})
}

func TestRemoteThatSignsMoreThanWasAskedIsRefused(t *testing.T) {
	options := func(edit func(*x509.Certificate)) Options {
		return Options{Dir: t.TempDir(), NameConstraints: []string{"example.com"}, Remote: &faultyRemote{root: must(newRoot()), edit: edit}}
	}
	verified(t, open(t, options(nil)), host, 0)
	wantOpenError(t, options(func(c *x509.Certificate) { c.MaxPathLen = 1 }), "path length")
	wantOpenError(t, options(func(c *x509.Certificate) { c.PermittedDNSDomains = []string{"com"} }), "name constraints")
	wantOpenError(t, options(func(c *x509.Certificate) { c.ExcludedIPRanges = []*net.IPNet{} }), "name constraints")
}

func TestNameConstraintsBindPosternAndOpenSSL(t *testing.T) {
	openssl, domains := testenv.Program(t, "openssl"), []string{"example.com"}
	for kind, opts := range map[string]Options{
		"own":                    {Dir: t.TempDir()},
		"supplied":               supplied(t)(operatorCA(nil, -1).pems()),
		"supplied, with no room": supplied(t)(operatorCA(func(c *x509.Certificate) { constrain(c, domains) }, -1, 0).pems()),
	} {
		opts.NameConstraints = domains
		a := open(t, opts)
		for name, inside := range map[string]bool{host: true, "example.com": true, "badexample.com": false, "192.0.2.1": false, "2001:db8::1": false} {
			if _, err := a.Leaf(t.Context(), name); errors.Is(err, errOutsideConstraints) == inside {
				t.Errorf("%s CA, %s: %v", kind, name, err)
			}
			// This is what a thief of the intermediate's key could sign.
			ca := must(a.issuer.current(t.Context()))
			chain := write(t, filepath.Join(opts.Dir, "chain.pem"), encodeCerts(must(ca.newLeaf(name, must(newRoot()).key.Public()))...))
			out, err := exec.CommandContext(t.Context(), openssl, "verify", "-x509_strict", "-CAfile", filepath.Join(opts.Dir, "ca.pem"), "-untrusted", chain, chain).CombinedOutput()
			if (err == nil) != inside || strings.Contains(string(out), "subtree violation") == inside {
				t.Errorf("%s CA, %s: openssl says %s", kind, name, out)
			}
		}
	}
	noRoom := supplied(t)(operatorCA(nil, 0).pems())
	noRoom.NameConstraints = domains
	wantOpenError(t, noRoom, "no room")
}

func TestACAThatLeavesAnyAddressOpenDoesNotMeetNameConstraints(t *testing.T) {
	domains := []string{"example.com"}
	for families := range 2 {
		loosen := func(c *x509.Certificate) {
			c.ExcludedIPRanges = nil
			constrain(c, domains)
			c.ExcludedIPRanges = c.ExcludedIPRanges[:families]
		}
		noRoom := supplied(t)(operatorCA(loosen, -1, 0).pems())
		open(t, noRoom)
		noRoom.NameConstraints = domains
		wantOpenError(t, noRoom, "no room")
		wantOpenError(t, Options{Dir: t.TempDir(), NameConstraints: domains, Remote: &faultyRemote{root: must(newRoot()), edit: loosen}}, "name constraints")
	}
}
