//go:build linux

package clients

import (
	"net/http"
	"strings"
	"testing"

	"github.com/postern-proxy/postern/test/rig"
)

const greeting = "hello from the origin"

func greet(w http.ResponseWriter, _ *http.Request) { rig.Send(w, greeting) }

// fetchers print the body of the URL that is added to their command line.
func fetchers(t *testing.T, test func(t *testing.T, j *job, command []string)) {
	for name, args := range map[string][]string{
		"curl":    {"-fsS"},
		"wget":    {"-nv", "-O-"},
		"node":    {"testdata/fetch.mjs"},
		"python3": {"testdata/fetch.py"},
		"java":    {"testdata/Fetch.java"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			j, command := newJob(t), append([]string{program(t, name)}, args...)
			if file, ok := strings.CutPrefix(args[0], "testdata/"); ok {
				command[1] = j.script(file)
			}
			test(t, j, command)
		})
	}
}

func TestHTTPClientsGetTheCredentialAdded(t *testing.T) {
	t.Parallel()
	fetchers(t, func(_ *testing.T, j *job, command []string) {
		api := j.demand("api.example.com", "Authorization", bearer, greet)
		j.allow(api)
		j.run(append(command, api.URL+"/v1")...).want(greeting)
	})
}
