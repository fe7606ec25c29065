package fleet_test

import (
	"encoding/json"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/postern-proxy/postern/internal/fleet"
	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/internal/signed"
	"github.com/postern-proxy/postern/internal/testenv"
	"github.com/postern-proxy/postern/test/rig"
)

func TestABadRegistrationChangesNothing(t *testing.T) {
	t.Parallel()
	r := start(t, listed)
	for _, body := range []string{
		``, `null`, `{"name":"a"}`, `{"name":"a","proof":"token"} {}`, `{"name":"a","proof":"token","route":[]}`,
		`{"name":"a","name":"b","proof":"token"}`, `{"Name":"a","proof":"token"}`, `{"name":"a/b","proof":"token"}`,
		`{"name":"listed","proof":"token"}`, `{"name":"a","proof":"token","routes":["nowhere"]}`,
		`{"name":"a","proof":"token","workspace":"../b"}`, `{"name":"a","proof":"token","lifetime_seconds":0}`,
		`{"name":"a","proof":"token","lifetime_seconds":9223372036854775807}`, `{"name":"a","proof":"source"}`,
		`{"name":"a","proof":"token","source":"127.0.0.2"}`, `{"name":"a","proof":"source","source":"::ffff:127.0.0.9"}`,
		`{"name":"a","proof":"source","source":"0.0.0.0"}`, `{"name":"a","proof":"token","limits":{"concurrency":0}}`,
		`{"name":"a","proof":"token","routes": null }`,
		`{"name":"a","proof":"token","approvers":[` + strings.Repeat(`"x",`, 5000) + `"x"]}`,
	} {
		r.want(http.StatusBadRequest, "POST", sandboxes, body)
	}
	r.want(http.StatusRequestEntityTooLarge, "POST", sandboxes, strings.Repeat(" ", signed.MaxBody+1))
	r.want(http.StatusNotFound, "DELETE", sandboxes+"/a", "")
	rig.Equal(t, "the list", string(r.want(http.StatusOK, "GET", sandboxes, "")), `{"sandboxes":[]}`+"\n")

	added := r.add(`{"name":"a","proof":"token","workspace":"acme","routes":["api"],"approvers":["ops"],"limits":{"rate":"50/s","concurrency":4},"lifetime_seconds":60}`)
	r.want(http.StatusConflict, "POST", sandboxes, `{"name":"a","proof":"key"}`)
	r.as(rig.HTTP2, "a", added.Token).Get(r.api.URL).Want(200, "ok")
	r.as(rig.HTTP1, "a", added.Token).Get(r.plain.URL).WantRefusal(refusal.HostNotAllowed)
	rig.Equal(t, "the list shows a token", strings.Contains(string(r.want(http.StatusOK, "GET", sandboxes, "")), "token_"), false)
}

func TestKeysRotateWithAnOverlapAndKeepToTheirPorts(t *testing.T) {
	t.Parallel()
	r := start(t, "")
	status := func(key signed.Key) int {
		got, _ := r.send(sign(key, "GET", sandboxes, ""), "GET", sandboxes, "")
		return got
	}
	call := func(key signed.Key) string {
		return r.outcome(r.Client(rig.HTTP1), "Proxy-Authorization", signAs("job", key, "GET", r.plain.URL+"/", ""))
	}
	own := r.add(`{"name":"job","proof":"key"}`).Key
	rig.Equal(t, "a sandbox's key on the API", status(own), http.StatusUnauthorized)
	rig.Equal(t, "a control key on the explicit port", call(controlKey), "sandbox_unknown")
	rig.Equal(t, "a key that is not listed yet", status(nextKey), http.StatusUnauthorized)

	r.lab.Write("control", nextKey)
	rig.Equal(t, "both keys", [2]int{status(controlKey), status(nextKey)}, [2]int{200, 200})
	rig.Equal(t, "a sandbox's key during the overlap", call(own), "ok")

	r.lab.Write("control-other", nextKey)
	rig.Equal(t, "both keys", [2]int{status(controlKey), status(nextKey)}, [2]int{401, 200})
	rig.Equal(t, "a sandbox's key after it", call(own), "sandbox_unknown")

	r.lab.Write("control-other", "a-short-key")
	rig.Equal(t, "a short key and a good one", [2]int{status("a-short-key"), status(nextKey)}, [2]int{503, 200})
}

func TestTheDocumentedScriptAddsASandbox(t *testing.T) {
	t.Parallel()
	testenv.Program(t, "curl")
	testenv.Program(t, "openssl")
	r := start(t, "")
	script := regexp.MustCompile("(?s)```sh\n(.*?)```").FindStringSubmatch(read(t, "..", "..", "docs", "control-api.md"))[1]
	var added fleet.Added
	// The script's clock has whole seconds, so at first it signs before the store started.
	rig.Eventually(t, "the script to succeed", func() bool {
		cmd := exec.CommandContext(t.Context(), "sh", "-ec", script)
		cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "KEY=" + controlKey, "URL=http://" + r.lab.Admin}
		output, err := cmd.Output()
		return err == nil && json.Unmarshal(output, &added) == nil
	})
	rig.Equal(t, "its call", r.outcome(r.as(rig.HTTP1, "job-1", added.Token)), "ok")
}

func TestTheCommandsWorkByURL(t *testing.T) {
	t.Parallel()
	r := start(t, "")
	checkCommands(t, r, "--url", "http://"+r.lab.Admin)
}

func TestTheCommandsNeedNoSetUpButTheAPIDoes(t *testing.T) {
	t.Parallel()
	lab := rig.New(t)
	lab.Admin = testenv.ReserveAddress(t)
	r := &replica{t: t, lab: lab, api: lab.Origin("api.example.com", origin)}
	r.Proxy = lab.Start("routes:\n" + r.api.Route("name: api"))
	r.want(http.StatusNotFound, "GET", sandboxes, "")
	checkCommands(t, r)
}

func checkCommands(t *testing.T, r *replica, flags ...string) {
	run := func(args ...string) string {
		return r.lab.Command(append(append([]string{"sandbox"}, args...), flags...)...)
	}
	client := r.as(rig.HTTP1, "job", strings.TrimSpace(run("add", "job", "--route", "api", "--workspace", "acme", "--rate", "50/s")))
	client.Get(r.api.URL).Want(200, "ok")
	var all []fleet.Sandbox
	rig.Check(t, json.Unmarshal([]byte(run("list", "--json")), &all))
	rig.Equal(t, "the workspace", all[0].Workspace, "acme")
	rig.Equal(t, "the table has it", strings.Contains(run("list"), "job   acme"), true)
	rig.Equal(t, "remove", run("remove", "job"), "Removed job.\n")
	client.Get(r.api.URL).WantRefusal(refusal.SandboxUnknown)
	rig.Equal(t, "list", run("list", "--json"), "[]\n")
}

func TestAReloadCannotListTheAddressOfAnAddedSandbox(t *testing.T) {
	t.Parallel()
	r := start(t, listed)
	r.add(`{"name":"job","proof":"source","source":"127.0.0.2"}`)
	r.lab.Configure("admin: {control_keys: [{file: control}]}\nroutes:\n" + r.api.Route("name: api") + "sandboxes: [{name: wide, from: [127.0.0.0/24]}]\n")
	reload := func(says string) {
		r.Signal(syscall.SIGHUP)
		rig.Eventually(t, says, func() bool { return strings.Contains(r.Output(), says) })
	}
	reload(`the last good policy stays: sandbox "wide" would take in 127.0.0.2`)
	r.want(http.StatusOK, "DELETE", sandboxes+"/job", "")
	reload("postern: reloaded")
}

func TestAddingAndRemovingAreLoggedWithNoToken(t *testing.T) {
	t.Parallel()
	r := start(t, "")
	token := r.add(`{"name":"job","proof":"token"}`).Token
	r.want(http.StatusConflict, "POST", sandboxes, `{"name":"job","proof":"token"}`)
	r.want(http.StatusOK, "DELETE", sandboxes+"/job", "")
	r.Stop()
	for text, lines := range map[string]int{`"event":"sandbox_added","sandbox":"job"}`: 1, `"event":"sandbox_removed","sandbox":"job"}`: 1, token: 0} {
		rig.Equal(t, "lines with "+text, strings.Count(r.Output(), text), lines)
	}
}
