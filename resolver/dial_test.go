package resolver

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/miekg/dns"

	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/rules"
)

func TestRefusedAddressesAreNeverDialled(t *testing.T) {
	const public, own, nothing, everything = "93.184.0.1", "93.184.0.9", "192.168.7.7/32", "10.0.0.0/8, 127.0.0.0/8, 93.184.0.9/32"
	for name, c := range map[string]struct {
		answers, opened, reserved string
		dialled                   bool
	}{
		"public":                         {public, nothing, "127.0.0.1:1", true},
		"private":                        {"10.0.0.1", nothing, "127.0.0.1:1", false},
		"private, opened":                {"10.0.0.1", everything, "127.0.0.1:1", true},
		"loopback":                       {"127.0.0.1", nothing, "127.0.0.1:1", false},
		"mixed":                          {public + `, "fd12::1"`, everything, "127.0.0.1:1", false},
		"this machine":                   {own, nothing, "127.0.0.1:1", false},
		"this machine, opened":           {own, everything, "127.0.0.1:1", true},
		"listener":                       {"127.0.0.1", everything, "127.0.0.1:443", false},
		"beside a listener's port":       {"127.0.0.1", everything, "127.0.0.1:444", true},
		"beside a listener's address":    {"127.0.0.2", everything, "127.0.0.1:443", true},
		"wildcard, by loopback":          {"127.0.0.2", everything, "0.0.0.0:443", false},
		"wildcard, by interface":         {own, everything, ":443", false},
		"wildcard, another machine":      {"10.0.0.1", everything, "[::]:443", true},
		"public Vault, through NAT64":    {`"64:ff9b::93.184.0.1"`, nothing, public + ":443", false},
		"Vault's name":                   {public, nothing, "API.test.:443", false},
		"Vault's address":                {"10.0.0.8", everything, "vault.test:443", false},
		"beside Vault's address":         {"10.0.0.1", everything, "vault.test:443", true},
		"Vault unresolved":               {"10.0.0.1", everything, "gone.test:443", false},
		"Vault unresolved, public route": {public, everything, "gone.test:443", true},
		"Vault unresolved, another port": {"10.0.0.1", everything, "gone.test:8200", true},
	} {
		t.Run(name, func(t *testing.T) {
			var r recorder
			f := newFixture(t, Options{Dial: r.dial, Reserved: []string{c.reserved}},
				"{upstream: {hosts: {api.test: [%s], vault.test: 10.0.0.8}}, routes: [{host: api.test, addresses: [%s]}]}", c.answers, c.opened)
			f.dialer.ownAddrs = func() ([]netip.Addr, error) { return []netip.Addr{netip.MustParseAddr(own)}, nil }
			_, err := f.Connect(t.Context(), f.grant("https://api.test/"), Want{})
			if dialled := r.take(); len(dialled) > 0 != c.dialled {
				t.Fatalf("dialled %v: %v", dialled, err)
			}
			if !c.dialled {
				wantCode(t, err, refusal.AddressNotPublic)
			}
		})
	}
}

func TestWidestAddressesLeaveSomeClassesShut(t *testing.T) {
	f := newFixture(t, Options{}, `routes: [{host: api.test, addresses: [0.0.0.0/0, "::/0"]}]`)
	gd := guard{grant: f.grant("https://api.test/")}
	wantCode(t, gd.control("tcp", "10.0.0.1:443", nil), "")
	for _, address := range []string{
		"169.254.169.254:443", "168.63.129.16:443", "[fd00:ec2::254]:443", "[64:ff9b::a9fe:a9fe]:443", "[fe80::1]:443",
		"0.0.0.0:443", "[::]:443", "224.0.0.1:443", "[fd12::1%eth0]:443", "10.0.0.1:444", "api.test:443",
	} {
		wantCode(t, gd.control("tcp", address, nil), refusal.AddressNotPublic)
	}
}

func TestSocketIsCheckedAgainAsItConnects(t *testing.T) {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	to := netip.MustParseAddrPort(listener.Addr().String())
	for opened, want := range map[string]refusal.Code{"127.0.0.1/32": "", "127.0.0.2/32": refusal.AddressNotPublic} {
		f := newFixture(t, Options{}, "routes: [{host: %q, addresses: [%s]}]", "api.test:"+portOf(listener), opened)
		conn, err := f.dialer.dialAddr(t.Context(), &guard{grant: f.grant("https://api.test:" + portOf(listener))}, to)
		wantCode(t, err, want)
		if err == nil {
			_ = conn.Close()
		}
	}
}

func portOf(l net.Listener) string {
	_, port, _ := net.SplitHostPort(l.Addr().String())
	return port
}

func TestEachConnectionDoesItsOwnLookupAndOnlyForALiveGrant(t *testing.T) {
	var queries atomic.Int32
	server := upstreamDNS(t, func(q, r *dns.Msg, _ bool) {
		if q.Question[0].Qtype != dns.TypeA {
			return
		}
		if queries.Add(1) == 1 {
			zone("api.test. 3600 A 93.184.0.1")(q, r, false)
		} else {
			zone("api.test. 3600 A 127.0.0.1")(q, r, false)
		}
	})
	var r recorder
	f := newFixture(t, Options{Dial: r.dial}, "{upstream: {dns: [%q]}, routes: [{host: api.test}]}", server)
	ended := f.grant("https://api.test/")
	ended.End()
	for _, g := range []*rules.Grant{nil, {}, ended} {
		if _, err := f.Connect(t.Context(), g, Want{}); err == nil || queries.Load() != 0 {
			t.Fatalf("error %v after %d queries", err, queries.Load())
		}
	}
	for _, want := range []refusal.Code{refusal.OriginUnreachable, refusal.AddressNotPublic} {
		_, err := f.Connect(t.Context(), f.grant("https://api.test/"), Want{})
		wantCode(t, err, want)
	}
	if dialled := r.take(); !slices.Equal(dialled, []string{"93.184.0.1"}) {
		t.Errorf("dialled %v", dialled)
	}
}

func TestDeadAndSilentAddressesCostLittle(t *testing.T) {
	dial := func(ctx context.Context, to netip.AddrPort) (net.Conn, error) {
		switch to.Addr().String() {
		case "93.184.0.1":
			return nil, syscall.ECONNREFUSED
		case "93.184.0.2":
			<-ctx.Done()
			return nil, ctx.Err()
		}
		conn, _ := net.Pipe()
		return conn, nil
	}
	for answers, want := range map[string]struct {
		wait time.Duration
		code refusal.Code
	}{
		"93.184.0.1, 93.184.0.3":                 {0, ""},
		"93.184.0.2, 93.184.0.3":                 {fallbackDelay, ""},
		`93.184.0.2, 93.184.0.2, "2606:4700::1"`: {fallbackDelay, ""},
		"93.184.0.1, 93.184.0.2":                 {connectTimeout, refusal.OriginUnreachable},
	} {
		synctest.Test(t, func(t *testing.T) {
			f := newFixture(t, Options{Dial: dial}, "{upstream: {hosts: {api.test: [%s]}}, routes: [{host: api.test}]}", answers)
			start := time.Now()
			_, err := f.dialer.dialTCP(t.Context(), f.grant("https://api.test/"))
			wantCode(t, err, want.code)
			if waited := time.Since(start); waited != want.wait {
				t.Errorf("%s: waited %v, want %v", answers, waited, want.wait)
			}
		})
	}
}

func TestBurstSharesAFailedDialButNotAnAbandonedOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var dials atomic.Int32
		f := newFixture(t, Options{Dial: func(ctx context.Context, _ netip.AddrPort) (net.Conn, error) {
			dials.Add(1)
			<-ctx.Done()
			return nil, ctx.Err()
		}}, "{upstream: {hosts: {api.test: 93.184.0.1}}, routes: [{host: api.test}]}")
		errs := make(chan error)
		connect := func(ctx context.Context) {
			_, err := f.Connect(ctx, f.grant("https://api.test/"), Want{HTTP2: true})
			errs <- err
		}
		brief, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		go connect(brief)
		synctest.Wait()
		for range 5 {
			go connect(t.Context())
		}
		if err := <-errs; !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("the abandoned call got %v", err)
		}
		for range 5 {
			wantCode(t, <-errs, refusal.OriginUnreachable)
		}
		if dials.Load() != 2 || f.scopes() != 0 {
			t.Errorf("%d dials, %d scopes left", dials.Load(), f.scopes())
		}
	})
}

func TestBadOptionsStopStartUp(t *testing.T) {
	for _, opts := range []Options{
		{Reserved: []string{"vault.test"}},
		{Reserved: []string{"vault.test:70000"}},
		{Upstream: rules.Upstream{CAFile: tempFile(t, "not PEM")}},
		{Upstream: rules.Upstream{CAFile: t.TempDir() + "/missing"}},
	} {
		if _, err := NewPool(opts); err == nil {
			t.Errorf("accepted %+v", opts)
		}
	}
}
