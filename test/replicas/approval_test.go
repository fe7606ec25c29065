package replicas

import (
	"net/http"
	"sync"
	"testing"

	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/test/gate"
	"github.com/postern-proxy/postern/test/rig"
)

const confirmed = "confirm: [POST]"

func TestAHandleFromOneReplicaWorksOnTheOther(t *testing.T) {
	s, notes := newSite(t), gate.NewSite(t, gate.Dialect{Revision: gate.Stateless, JSON: true})
	s.lab = notes.Lab
	notes.Start(gate.Config{After: s.storeKey()})
	other, handle := s.copy(), notes.Agent().Handle("get_note")
	agent, neighbour := notes.Connect(other.Client(rig.HTTP1), nil), notes.Connect(other.ClientFrom(rig.HTTP1, "127.0.0.2"), nil)
	agent.Read(handle, `{"id":"1"}`).Want(`get_note {"id":"1"}`)
	neighbour.Read(handle, `{"id":"1"}`).WantRefusal(refusal.HandleInvalid)
	s.redis.Stop()
	agent.Read(handle, `{"id":"1"}`).WantRefusal(refusal.StoreUnavailable)
	notes.WantCalls(1)
}

func TestAnApprovalRacedOnBothReplicasRunsOnce(t *testing.T) {
	s := newSite(t)
	api := s.lab.Origin("api.example.com", nil)
	a, b := s.start(api.Route(confirmed))
	a.post(api.URL).WantRefusal(refusal.ApprovalRequired)
	b.approve(t)
	var racers sync.WaitGroup
	for range 6 {
		racers.Go(func() { a.post(api.URL) })
		racers.Go(func() { b.post(api.URL) })
	}
	racers.Wait()
	rig.Equal(t, "writes", len(api.Requests()), 1)
}

func TestAWriteWhoseReplicaWasKilledDoesNotRunOnTheOther(t *testing.T) {
	s := newSite(t)
	api := s.lab.Origin("api.example.com", func(w http.ResponseWriter, r *http.Request) {
		rig.Send(w, "begun")
		select {
		case <-r.Context().Done():
		case <-t.Context().Done():
		}
	})
	a, b := s.start(api.Route(confirmed))
	client := a.Client(rig.HTTP1)
	client.Call("POST", api.URL, nil).WantRefusal(refusal.ApprovalRequired)
	a.approve(t)
	defer client.Open(client.Request("POST", api.URL, nil)).Body.Close()
	a.Crash()
	for _, r := range []replica{b, a} {
		r.Client(rig.HTTP1).Call("POST", api.URL, nil).WantRefusal(refusal.ApprovalRequired)
	}
	rig.Equal(t, "writes", len(api.Requests()), 1)
}

func TestASnapshotTakenWhileApprovedRevivesNoApproval(t *testing.T) {
	s := newSite(t)
	api := s.lab.Origin("api.example.com", nil)
	a, b := s.start(api.Route(confirmed))
	a.post(api.URL).WantRefusal(refusal.ApprovalRequired)
	a.approve(t)
	s.redis.Save()
	a.post(api.URL).Want(200, "ok")
	s.redis.Stop()
	s.redis.Start()
	kept, _ := s.redis.Do("KEYS", "*:values:approval.v*").StringSlice()
	rig.Equal(t, "shelves of approvals in the snapshot", len(kept), 1)

	b.post(api.URL).WantRefusal(refusal.ApprovalRequired)
	a.post(api.URL).WantRefusal(refusal.ApprovalRequired)
	rig.Equal(t, "writes", len(api.Requests()), 1)
	b.approve(t)
	b.post(api.URL).Want(200, "ok")
}
