package reload

import (
	"syscall"
	"testing"

	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/test/gate"
	"github.com/postern-proxy/postern/test/rig"
)

func TestLockIsReloadedAndHandlesGoOn(t *testing.T) {
	gate.EachDialect(t, func(t *testing.T, site *gate.Site) {
		agent := site.Start(gate.Config{}).Agent()
		handle, before := agent.Handle("get_note"), hash(site.Proxy)
		site.Server.Offer(gate.Tool("get_title", true))
		hangUp(t, site.Proxy)
		rig.Equal(t, "the unpinned tool's handle", agent.Find("get_title")["get_title"].Handle, "")
		rig.Equal(t, "the hash", hash(site.Proxy), before)

		site.Lab.Command("tools", "pin", "--yes")
		rig.Eventually(t, "the new lock", func() bool { return site.Proxy.Metric("postern_reloads_total") == 2 })
		rig.Equal(t, "the hash changed", hash(site.Proxy) != before, true)
		agent.Read(agent.Handle("get_title"), `{"id":"1"}`).Want(`get_title {"id":"1"}`)
		agent.Read(handle, `{"id":"1"}`).Want(`get_note {"id":"1"}`)
	})
}

// startHeld returns once a client is listening and its write waits for a person.
func startHeld(t *testing.T, want refusal.Code) (*gate.Site, <-chan struct{}) {
	t.Parallel()
	site := gate.NewSite(t, gate.Dialect{Revision: gate.Stateful}).Start(gate.Config{Hold: "5m"})
	agent := site.Agent()
	handle := agent.Handle("create_note")
	return site, held(t, site.Lab, func() { agent.Run(handle, `{"id":"1"}`).WantRefusal(want) })
}

func TestRemovedServerLosesItsListenerAndHold(t *testing.T) {
	site, done := startHeld(t, refusal.HostNotAllowed)
	hangUp(t, site.Proxy)
	rig.Equal(t, "calls cut by a reload that changed nothing", site.Proxy.Metric("postern_refusals_total"), 0)
	site.Lab.Configure("routes: []")
	hangUp(t, site.Proxy)
	<-done
	awaitOutput(t, site.Proxy, `"method":"GET"`)
	site.WantCalls(0)
}

func TestListenerAndHoldDoNotKeepTheDrainWaiting(t *testing.T) {
	site, done := startHeld(t, refusal.ApprovalRequired)
	site.Proxy.Signal(syscall.SIGTERM)
	<-done
	rig.Equal(t, "the exit code", site.Proxy.Wait(), 0)
	awaitOutput(t, site.Proxy, "a listening stream does not drain")
}
