package rules

import (
	"encoding/json"
	"net/http"
	"net/netip"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/postern-proxy/postern/internal/testenv"
)

// Node's URL parser follows the WHATWG standard, as browsers and fetch do. These
// targets check that whatever Postern accepts leads there to the same place.

const nodeScript = `
require("readline").createInterface({input: process.stdin}).on("line", line => {
  const {Text, Encoding, Base} = JSON.parse(line);
  let u = null;
  try { u = new URL(Buffer.from(Text ?? "", "base64").toString(Encoding), Base); } catch {}
  console.log(JSON.stringify(u && {Scheme: u.protocol, Host: u.host, User: u.username + u.password, Path: u.pathname, Query: u.search}));
});`

type nodeURL struct{ Scheme, Host, User, Path, Query string }

// startNode returns a parser, which gives nil for what Node refuses.
func startNode(f *testing.F) func(t *testing.T, text, encoding, base string) *nodeURL {
	node := exec.Command(testenv.Program(f, "node"), "-e", nodeScript)
	in, _ := node.StdinPipe()
	out, _ := node.StdoutPipe()
	testenv.Start(f, node)
	questions, answers := json.NewEncoder(in), json.NewDecoder(out)
	return func(t *testing.T, text, encoding, base string) (parsed *nodeURL) {
		_ = questions.Encode(map[string]any{"Text": []byte(text), "Encoding": encoding, "Base": base})
		if err := answers.Decode(&parsed); err != nil {
			t.Fatal(err)
		}
		return parsed
	}
}

func (u *nodeURL) leadsTo(target Target) bool {
	theirs, err := ParseTarget(u.Host, u.Scheme == "https:")
	return err == nil && theirs == target && u.Scheme == target.scheme()+":" && u.User == ""
}

func FuzzLocationAgainstNode(f *testing.F) {
	for _, seed := range []string{"/x", "../y/./z?q=%7e'", "//b.test:0443/%2e", "HTTPS://[::1]:8/é", "?", "http://1.2.3.4#@b", `/\b`, "a:b", "x/..", "/a/.b/."} {
		f.Add(seed)
	}
	const base = "https://a.test/dir/page?q"
	parse := startNode(f)
	origin, _ := ParseTarget("a.test", true)
	f.Fuzz(func(t *testing.T, location string) {
		target, uri, err := resolveLocation(Call{target: origin, uri: "/dir/page?q"}, strings.Trim(location, " \t"))
		if err != nil {
			return
		}
		for _, encoding := range []string{"latin1", "utf8"} {
			theirs := parse(t, location, encoding, base)
			switch {
			case theirs == nil:
			case !theirs.leadsTo(target):
				t.Fatalf("%q leads to %v, but in Node to %+v", location, target, theirs)
			case hasDotSegment(theirs.Path): // Node leaves some in, and the call that follows is then refused
			case encoding == "utf8" && utf8.ValidString(location) && placeOf(target, theirs.Path+theirs.Query) != placeOf(target, uri):
				t.Fatalf("%q is %q, but in Node %+v: its hops would go uncounted", location, uri, theirs)
			}
		}
	})
}

func FuzzTargetAgainstNode(f *testing.F) {
	for _, seed := range []string{"A.test.:443/a/b", "0x7f.1/", "[::1]/%2e%2e", "a.test/x/.%2E/y", `a.test/a\..`, "u@a.test", "1.2.3.4:08/?..", "a.0x/"} {
		f.Add(seed)
	}
	parse := startNode(f)
	f.Fuzz(func(t *testing.T, rest string) {
		url := "https://" + rest
		_, authority, _, _ := splitURL(url)
		call, err := NewCall(Caller{}, &Arrival{Source: netip.IPv6Loopback()}, &http.Request{Method: http.MethodGet, RequestURI: url, Host: authority})
		if err != nil {
			return
		}
		theirs := parse(t, url, "latin1", "about:blank")
		slashes := strings.Count(call.path(), "/") + strings.Count(call.path(), `\`)
		if theirs != nil && (!theirs.leadsTo(call.target) || strings.Count(theirs.Path, "/") != slashes) {
			t.Fatalf("%s is %v %q, but in Node %+v", strconv.Quote(url), call.target, call.uri, theirs)
		}
	})
}
