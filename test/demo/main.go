// Demo shows curl calling a local HTTPS origin through the real proxy, and checks each outcome.
//
//	go run ./test/demo bin/postern
//
// It needs curl, but neither root nor a network. It exits 1 if anything goes otherwise than it says.
package main

import (
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/internal/testenv"
)

// A scene is one curl command and what must come of it.
type scene struct {
	title   string
	host    string
	path    string
	body    string       // part of the origin's answer, or
	refusal refusal.Code // why Postern refuses
}

var scenes = []scene{
	{title: "A keyed call, though curl has no key", host: apiHost, path: "/whoami", body: welcome},
	{title: "The origin echoes the key, and Postern masks it", host: apiHost, path: "/echo", body: echoPrefix + "Bearer "},
	{title: "A host that no route lists", host: "unlisted.example.com", path: "/", refusal: refusal.HostNotAllowed},
	{title: "A listed name that leads to a private address", host: privateHost, path: "/", refusal: refusal.AddressNotPublic},
	{title: "A redirect to another host", host: apiHost, path: "/redirect", refusal: refusal.RedirectNotAllowed},
	{title: "An answer over the limit of 8 MiB", host: apiHost, path: "/huge", refusal: refusal.ResponseTooLarge},
}

func main() {
	if len(os.Args) != 2 || strings.HasPrefix(os.Args[1], "-") {
		fmt.Fprintln(os.Stderr, "usage: demo POSTERN_BINARY")
		os.Exit(2)
	}
	os.Exit(testenv.RunScript(func(t testenv.T) { play(t, os.Args[1], os.Stdout) }))
}

func play(t testenv.T, binary string, out io.Writer) {
	stage := setStage(t, binary)
	say := func(format string, args ...any) {
		_, err := fmt.Fprintf(out, format, args...)
		must(t, err)
	}
	say("# A local HTTPS origin demands a key. Only Postern can read it. (Most headers are left out below.)\n$ cat postern.yaml\n%s", stage.config)
	say("$ postern serve --config postern.yaml > calls.log &\n$ export %s\n", strings.Join(stage.curlEnv, " "))

	for i, s := range scenes {
		url := "https://" + s.host + ":" + stage.originPort + s.path
		say("\n# %d. %s\n$ curl -i %s\n", i+1, s.title, url)
		answer := stage.curl(url)
		say("%s", abridge(answer))
		if err := s.check(answer, stage.key); err != nil {
			t.Fatal("surprise:", err)
		}
	}

	log := stage.finish()
	say("\n# The log has a line for each call, and never a path or a key\n$ cat calls.log\n%s", log)
	if err := checkLog(log, stage.key); err != nil {
		t.Fatal("surprise:", err)
	}
	say("\nAll %d calls went as described.\n", len(scenes))
}

// abridge drops every header of an answer but the one that the demo is about.
func abridge(answer string) string {
	head, body, _ := strings.Cut(answer, "\r\n\r\n")
	var kept strings.Builder
	for i, line := range strings.Split(head, "\r\n") {
		if i == 0 || strings.HasPrefix(strings.ToLower(line), refusalHeader) {
			kept.WriteString(line + "\n")
		}
	}
	return kept.String() + strings.TrimRight(body, "\n") + "\n"
}

func must(t testenv.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
