package fleet_test

import (
	"strings"
	"syscall"
	"testing"

	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/internal/testenv"
	"github.com/postern-proxy/postern/test/rig"
)

func TestAReplicaThatListsAnAddedAddressNeverGivesItTheListedPolicy(t *testing.T) {
	t.Parallel()
	shared := "store: {redis: " + testenv.StartRedis(t).URL + "}\n"
	narrow := start(t, shared)
	narrow.awaitStore()
	narrow.add(`{"name":"early","proof":"source","source":"127.0.0.2","routes":["api"]}`)
	wide := start(t, shared+"sandboxes: [{name: wide, from: [127.0.0.0/24]}]\n")
	wide.awaitStore()
	from := func(source string) *rig.Client { return wide.ClientFrom(rig.HTTP1, source) }
	rig.Equal(t, "a route that it lacks", wide.outcome(from("127.0.0.2")), "host_not_allowed")
	from("127.0.0.2").Get(wide.api.URL).Want(200, "ok")

	stream := wide.stream(from("127.0.0.3"))
	narrow.add(`{"name":"late","proof":"source","source":"127.0.0.3","routes":[]}`)
	wantCut(t, stream)

	wide.remove("early")
	wide.remove("late")
	rig.Equal(t, "once removed", wide.outcome(from("127.0.0.2")), "sandbox_unknown")
	rig.Equal(t, "the rest of the range", wide.outcome(from("127.0.0.4")), "ok")
	wide.Signal(syscall.SIGHUP)
	wide.await("ok", from("127.0.0.2"))
}

func TestASandboxGainsNothingByLeavingItsTokenOut(t *testing.T) {
	t.Parallel()
	lab := rig.New(t)
	r := &replica{t: t, lab: lab, api: lab.Origin("api.example.com", origin)}
	routes := "routes:\n" + r.api.Route("name: api") + "  - {name: other, host: other.example.com}\n"
	r.Proxy = lab.Start(routes)
	lab.Command("sandbox", "add", "vm", "--source", "10.0.0.7")
	stream := r.stream(r.Client(rig.HTTP1)) // which no sandbox with a token could be

	token := strings.TrimSpace(lab.Command("sandbox", "add", "job", "--route", "other"))
	wantCut(t, stream)
	r.as(rig.HTTP1, "job", token).Get(r.api.URL).WantRefusal(refusal.HostNotAllowed)
	bare := func() string { return r.Client(rig.HTTP1).Get("http://" + r.api.Host).Header.Get(refusal.Header) }
	rig.Equal(t, "with no token", bare(), "sandbox_unknown")
	lab.Command("sandbox", "remove", "job")
	rig.Equal(t, "once removed", bare(), "sandbox_unknown")

	lab.Configure(routes + "sandboxes: [{name: local, from: [127.0.0.1/32]}]\n")
	r.Signal(syscall.SIGHUP)
	rig.Eventually(t, "the reload", func() bool { return bare() != "sandbox_unknown" })
	r.Client(rig.HTTP1).Get(r.api.URL).Want(200, "ok")
}
