package rules_test

import (
	"context"
	"fmt"
	"net/http"
	"net/netip"
	"testing"
	"testing/synctest"
	"time"

	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/internal/store"
	"github.com/postern-proxy/postern/rules"
)

// browser follows redirects under one policy, as one sandbox.
type browser struct {
	t      *testing.T
	policy *rules.Policy
	memory *rules.Redirects
	source netip.Addr
}

func newBrowser(t *testing.T) browser {
	t.Helper()
	policy := parse(t, "routes: [{name: api, host: a.test, credential: {file: k}, redirect_to: ['*.cdn.test']}, {host: b.test}]")
	return browser{t, policy, &rules.Redirects{Passes: &passes{}}, local}
}

// passes counts its lookups.
type passes struct {
	store.Memory
	lookups int
}

var passSpace = &store.Space{PerOwner: 100}

func (p *passes) Keep(caller, url, route string, ttl time.Duration) error {
	return p.Put(context.Background(), store.Shelf{Space: passSpace, Owner: caller}, store.Entries{url: []byte(route)}, ttl)
}

func (p *passes) Find(caller, url string) (string, error) {
	p.lookups++
	route, err := p.Get(context.Background(), store.Shelf{Space: passSpace, Owner: caller}, url)
	return string(route), err
}

func (b browser) call(method, url string) (*rules.Grant, error) {
	call, err := canonical(b.t, b.policy, rules.Arrival{Source: b.source}, method+" "+url+" HTTP/1.1")
	if err != nil {
		b.t.Fatal(err)
	}
	return b.memory.Decide(b.policy, call)
}

func (b browser) redirect(url string, locations ...string) refusal.Code {
	grant, err := b.call("GET", url)
	if err != nil {
		b.t.Fatal(url, err)
	}
	return refusal.CodeOf(b.memory.Check(grant, http.StatusFound, http.Header{"Location": locations}))
}

func TestARedirectStaysOnItsHostAndPort(t *testing.T) {
	b := newBrowser(t)
	for _, location := range []string{"/x", "x/../y z", "?q=a:b\\c", "", "#f", "//a.test/x", "HTTPS://A.test.:443?x", "/é"} {
		if code := b.redirect("https://a.test/dir/page", location); code != "" {
			t.Errorf("%q: %s", location, code)
		}
	}
	for _, location := range []string{
		"https://b.test/", "//b.test", "https://a.test:8443/", "http://a.test/", "http://a.test:443/", "http://x.cdn.test:443/",
		"https://u@a.test/", "https://a.test@b.test/", `https://a.test\@b.test/`, `/\b.test`, `\\b.test`, "///b.test", "/\t/b.test",
		" //b.test", "\u00a0//b.test", "https:b.test", "https:/b.test", "https:///a.test", "https://a%2etest/", "ftp://a.test/", "/x?a b", "/x/%2e%2e/y", "javascript:x",
	} {
		if code := b.redirect("https://a.test/", location); code != refusal.RedirectNotAllowed {
			t.Errorf("%q: got %q", location, code)
		}
	}
	if code := b.redirect("https://a.test/", "/x", "https://b.test/"); code != refusal.RedirectNotAllowed {
		t.Errorf("two Locations: got %q", code)
	}
}

func TestFiveHopsPassAndTheSixthIsRefused(t *testing.T) {
	b := newBrowser(t)
	for range 2 { // a refused chain leaves nothing behind
		for hop := 1; hop <= 6; hop++ {
			code := b.redirect(fmt.Sprintf("https://a.test/d/%d", hop), fmt.Sprintf("../d/./%d#f", hop+1))
			if (code == refusal.TooManyRedirects) != (hop == 6) {
				t.Fatalf("hop %d: %q", hop, code)
			}
		}
	}
}

func TestRedirectToOpensOneURLToOneSandboxForAWhile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBrowser(t)
		const url = "https://x.cdn.test/~f?sig=a%2Fb"
		if got := outcome(b.call("GET", url)); got != "host_not_allowed" {
			t.Fatalf("before the redirect: %s", got)
		}
		if code := b.redirect("https://a.test/", "https://x.cdn.test/%7ef?sig=a%2fb"); code != "" {
			t.Fatal(code)
		}
		time.Sleep(9 * time.Minute)
		for _, method := range []string{"HEAD", "GET"} {
			if grant, err := b.call(method, url); err != nil || grant.Credential() != nil || grant.Route().Name() != "api" {
				t.Errorf("%s: %v, %v", method, grant, err)
			}
		}
		neighbour := b
		neighbour.source = netip.MustParseAddr("127.0.0.2")
		refused := []string{
			outcome(b.call("POST", url)), outcome(b.call("GET", url+"&x")), outcome(b.call("GET", "https://x.cdn.test/~f?sig=a/b")),
			outcome(b.call("GET", "https://y.cdn.test/~f?sig=a%2Fb")), outcome(neighbour.call("GET", url)),
		}
		time.Sleep(time.Minute)
		for i, got := range append(refused, outcome(b.call("GET", url))) {
			if got != "host_not_allowed" {
				t.Errorf("case %d: %s", i, got)
			}
		}
	})
}

func TestAPassIsJudgedUnderTheCurrentPolicy(t *testing.T) {
	const url, api = "https://x.cdn.test/f", "{name: api, host: a.test, redirect_to: [x.cdn.test]}"
	for config, opens := range map[string]bool{
		"routes: [" + api + "]":                                            true,
		"routes: [{name: api, host: a.test}]":                              false,
		"routes: [{name: other, host: a.test, redirect_to: [x.cdn.test]}]": false,
		"routes: [" + api + ", {host: b.test}]\nsandboxes: [{name: local, from: [127.0.0.1], routes: [b.test]}]": false,
	} {
		b := newBrowser(t)
		b.redirect("https://a.test/", url)
		b.policy = parse(t, config)
		if _, err := b.call("GET", url); (err == nil) != opens {
			t.Errorf("%s: %v", config, err)
		}
	}
}

func TestARepeatedRedirectRenewsItsPass(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBrowser(t)
		const url = "https://x.cdn.test/f"
		for range 2 {
			b.redirect("https://a.test/", url)
			time.Sleep(9 * time.Minute)
		}
		if _, err := b.call("GET", url); err != nil {
			t.Error(err)
		}
	})
}

func TestOnlyAFetchThatARouteCouldHaveOpenedLooksForAPass(t *testing.T) {
	b, kept := newBrowser(t), &passes{}
	b.memory.Passes = kept
	for _, call := range [][2]string{{"GET", "a.test"}, {"GET", "c.test"}, {"POST", "x.cdn.test"}, {"GET", "x.cdn.test:8443"}} {
		if _, _ = b.call(call[0], "https://"+call[1]+"/"); kept.lookups != 0 {
			t.Fatal(call, "looked for a pass")
		}
	}
	if _, _ = b.call("GET", "https://x.cdn.test/"); kept.lookups != 1 {
		t.Errorf("%d lookups", kept.lookups)
	}
}
