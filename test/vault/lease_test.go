package vault

import (
	"context"
	"sync"
	"testing"

	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/test/rig"
)

func TestAThousandCallsEachHaveTheirOwnLeaseAndLeaveNone(t *testing.T) {
	s := newSite(t)
	origin := s.Origin("api.example.com", stream)
	proxy := s.start(s.appRole("1h", "1h"), origin.Route(leased))
	client := proxy.Client(rig.HTTP2)
	var clients sync.WaitGroup
	for range 10 {
		clients.Go(func() {
			for range 10 {
				for range 9 {
					client.Get(origin.URL).Want(200, "")
				}
				_ = client.Open(client.Request("GET", origin.URL+"/stream", nil)).Body.Close()
			}
		})
	}
	clients.Wait()
	values := map[string]bool{}
	for _, r := range origin.Requests() {
		values[r.Header.Get("Authorization")] = true
	}
	rig.Equal(t, "distinct values", len(values), 1000)
	rig.Equal(t, "values issued", s.issued.Load(), 1000)
	s.awaitNoLease(proxy)
	rig.Equal(t, "failed revocations", proxy.Metric("postern_vault_failed_revocations_total"), 0)
}

func TestALeaseIsRevokedHoweverItsCallEnds(t *testing.T) {
	s := newSite(t)
	origin, misnamed := s.Origin("api.example.com", stream), s.Origin("misnamed.example.com", nil)
	s.vault.Write("auth/token/create", object{"id": "given", "policies": "postern"}) // Postern will not revoke it, and so its leases
	s.Write("token", "given")
	proxy := s.start("token_file: token", origin.Route(leased), misnamed.Route("credential: {vault: {path: consul/creds/app, field: absent}}"))
	client := proxy.Client(rig.HTTP2)
	wantRevoked := func(n float64) {
		t.Helper()
		rig.Eventually(t, "a revocation", func() bool { return requests(proxy, "revoke") == n })
		s.awaitNoLease(proxy)
	}

	client.Get(misnamed.URL).WantRefusal(refusal.CredentialUnavailable)
	wantRevoked(1)

	// Vault answers only after the client has left, and then only after the call has timed out.
	answer := make(chan struct{})
	ctx, leave := context.WithCancel(t.Context())
	s.onIssue.Store(new(func() {
		leave()
		select {
		case <-answer:
		case <-t.Context().Done():
		}
	}))
	if response, err := client.HTTP.Do(client.Request("GET", origin.URL, nil).WithContext(ctx)); err == nil {
		_ = response.Body.Close()
		t.Fatal("the abandoned call was answered")
	}
	client.Get(origin.URL).WantRefusal(refusal.CredentialUnavailable)
	close(answer)
	wantRevoked(3)

	// Revocation is denied until the very moment of the stop.
	s.allow(readOnly)
	client.Get(origin.URL).Want(200, "")
	rig.Eventually(t, "a retry", func() bool { return proxy.Metric("postern_vault_failed_revocations_total") >= 3 })
	rig.Equal(t, "open leases", proxy.Metric("postern_vault_open_leases"), 1)
	rig.Equal(t, "leases in Vault", s.vault.Leases(), 1)
	s.allow(mayRevoke)
	proxy.Stop()
	rig.Equal(t, "leases after a stop", s.vault.Leases(), 0)
	rig.Equal(t, "values issued", s.issued.Load(), 4)
}

func TestAStopRevokesPosternsTokenAndSoTheLeasesThatItCouldNotRevoke(t *testing.T) {
	s := newSite(t)
	s.allow(readOnly)
	origin := s.Origin("api.example.com", nil)
	proxy := s.start(s.appRole("1h", "1h"), origin.Route(leased))
	proxy.Client(rig.HTTP1).Get(origin.URL).Want(200, "ok")
	rig.Equal(t, "leases before the stop", s.vault.Leases(), 1)
	proxy.Stop()
	rig.Eventually(t, "the lease to end with its token", func() bool { return s.vault.Leases() == 0 })
}
