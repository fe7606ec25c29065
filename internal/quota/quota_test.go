package quota

import (
	"net/netip"
	"testing"
	"testing/synctest"
	"time"

	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/internal/store"
	"github.com/postern-proxy/postern/rules"
)

func grant(t *testing.T, limits string) *rules.Grant {
	t.Helper()
	policy, err := rules.Parse([]byte("routes: [{host: a.test, limits: {"+limits+"}}]"), "/")
	if err != nil {
		t.Fatal(err)
	}
	g, err := policy.DecideURL(netip.IPv6Loopback(), "GET", "https://a.test/")
	if err != nil {
		t.Fatal(err)
	}
	return g
}

func TestARefusedCallHoldsNoPlaceAndSpendsNoRate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		k, g := New(new(store.Memory)), grant(t, "rate: 2/m, concurrency: 1")
		admit := func(want refusal.Code) func() {
			t.Helper()
			done, err := k.Admit(t.Context(), g)
			if refusal.CodeOf(err) != want {
				t.Fatalf("got %v, want %q", err, want)
			}
			return done
		}
		done := admit("")
		admit(refusal.RateLimited)
		done()
		admit("")()
		admit(refusal.RateLimited)
		time.Sleep(30 * time.Second)
		if admit("")(); len(k.busy) != 0 {
			t.Errorf("an idle sandbox is remembered: %v", k.busy)
		}
	})
}

func TestACallWithNoQuotaTouchesNothing(t *testing.T) {
	k, g, ctx := New(nil), grant(t, "timeout: 1s"), t.Context()
	if n := testing.AllocsPerRun(10, func() { done, _ := k.Admit(ctx, g); done() }); n != 0 {
		t.Errorf("%v allocations", n)
	}
}
