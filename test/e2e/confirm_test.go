package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/test/rig"
)

// document is an origin's one resource, with an ETag.
type document struct {
	mu           sync.Mutex
	text         string
	writes       int
	changeOnRead bool // as if someone else wrote just after each GET
}

func (d *document) serve(w http.ResponseWriter, r *http.Request) {
	d.mu.Lock()
	defer d.mu.Unlock()
	tag := fmt.Sprintf("%q", d.text)
	switch match := r.Header.Get("If-Match"); {
	case r.Method == http.MethodGet:
		w.Header().Set("ETag", tag)
		fmt.Fprint(w, d.text)
		if d.changeOnRead {
			d.text += "!"
		}
	case match != "" && match != tag:
		w.WriteHeader(http.StatusPreconditionFailed)
	default:
		body, _ := io.ReadAll(r.Body)
		d.text, d.writes = string(body), d.writes+1
	}
}

func (d *document) with(change func()) string {
	d.mu.Lock()
	defer d.mu.Unlock()
	change()
	return fmt.Sprint(d.writes, " ", d.text)
}

func (d *document) String() string { return d.with(func() {}) }

func serveConfirmed(lab *rig.Lab, handler http.HandlerFunc) (*rig.Origin, *rig.Proxy) {
	api := lab.Origin(apiName, handler)
	return api, lab.Start("approvals: {hold: 1ms}\n" + routes(api.Route(lab.Key(), "confirm: [POST, PUT]")))
}

// decideNewest approves or denies the call that was filed last.
func decideNewest(t *testing.T, lab *rig.Lab, verb ...string) {
	t.Helper()
	var pending []struct{ ID string }
	rig.Check(t, json.Unmarshal([]byte(lab.Command("approvals", "list", "--json")), &pending))
	lab.Command(append(append([]string{"approvals"}, verb...), pending[len(pending)-1].ID)...)
}

func TestAConfirmedCallRunsOnceAndAsItWasApproved(t *testing.T) {
	rig.EachVersion(t, func(t *testing.T, lab *rig.Lab, v rig.Version) {
		doc := new(document)
		api, proxy := serveConfirmed(lab, doc.serve)
		client := proxy.Client(v)
		post := func(c *rig.Client, path, body string, headers ...string) rig.Reply {
			return c.Call("POST", api.URL+path, strings.NewReader(body), headers...)
		}
		const body = "planted \xff<body>"
		post(client, "/planted", body, "Traceparent", "1").WantRefusal(refusal.ApprovalRequired)
		decideNewest(t, lab, "approve", "--yes")
		for _, other := range []rig.Reply{
			post(client, "/planted", "planted \xfe<body>"), post(client, "/planted?all", body), post(client, "/planted", body, "X-Force", "1"),
			post(proxy.ClientFrom(v, "127.0.0.2"), "/planted", body),
		} {
			other.WantRefusal(refusal.ApprovalRequired)
		}
		rig.Equal(t, "connections before the approved call", api.Connections(), 0)

		var ran atomic.Int32
		var retries sync.WaitGroup
		for i := range 50 {
			retries.Go(func() {
				if post(client, "/planted", body, "Traceparent", fmt.Sprint(i)).StatusCode == http.StatusOK {
					ran.Add(1)
				}
			})
		}
		retries.Wait()
		rig.Equal(t, "answers and the document", fmt.Sprint(ran.Load(), doc), "1 1 "+body)
		rig.Equal(t, "the credential", api.Last().Header.Get("Authorization"), bearer)

		post(client, "/denied", body).WantRefusal(refusal.ApprovalRequired)
		decideNewest(t, lab, "deny")
		post(client, "/denied", body).WantRefusal(refusal.ApprovalDenied)
		client.Call("PATCH", api.URL, nil).Want(200, "")
		proxy.Stop()

		wantIn(t, lab.Command("audit", "verify"), "holds")
		record, err := os.ReadFile(filepath.Join(filepath.Dir(proxy.CAFile), "audit.jsonl"))
		rig.Check(t, err)
		for event, want := range map[string]int{"approved": 1, "denied": 1, "sent": 2, "result": 2, "refused": 56} {
			rig.Equal(t, event, strings.Count(string(record), `"event":"`+event+`"`), want)
		}
		wantNotIn(t, string(record), "planted")
	})
}

func TestAConfirmedWriteNeedsItsTargetAsTheApproverSawIt(t *testing.T) {
	lab, doc := parallelLab(t), &document{text: "old"}
	api, proxy := serveConfirmed(lab, doc.serve)
	put := func() rig.Reply { return proxy.Client(rig.HTTP1).Call("PUT", api.URL, strings.NewReader("new")) }
	approve := func() {
		t.Helper()
		put().WantRefusal(refusal.ApprovalRequired)
		decideNewest(t, lab, "approve", "--yes")
	}
	approve()
	doc.with(func() { doc.text = "edited" })
	put().WantRefusal(refusal.TargetChanged)

	approve()
	doc.with(func() { doc.changeOnRead = true })
	put().WantRefusal(refusal.TargetChanged)
	rig.Equal(t, "the document", doc.with(func() { doc.text, doc.changeOnRead = "old", false }), "0 old")

	approve()
	put().Want(200, "")
	rig.Equal(t, "the document", doc.String(), "1 new")
	for _, r := range api.Requests() {
		if r.Method == http.MethodPut {
			rig.Equal(t, "If-Match", r.Header.Get("If-Match"), `"old"`)
		}
	}
}

func TestKillingPosternMidWriteNeverRunsItTwice(t *testing.T) {
	lab, arrived := parallelLab(t), make(chan struct{})
	api, proxy := serveConfirmed(lab, func(_ http.ResponseWriter, r *http.Request) {
		close(arrived)
		await(r, nil)
	})
	client := proxy.Client(rig.HTTP1)
	client.Call("POST", api.URL, nil).WantRefusal(refusal.ApprovalRequired)
	decideNewest(t, lab, "approve", "--yes")
	go func() { <-arrived; proxy.Signal(syscall.SIGKILL) }()
	if response, err := client.HTTP.Do(client.Request("POST", api.URL, nil)); err == nil {
		t.Fatal("the killed proxy answered", response.Status)
	}
	proxy.Wait()
	wantIn(t, lab.Command("audit", "verify", "--json"), `"valid": true`, `"seq": 4`)
	proxy.Crash()
	proxy.Client(rig.HTTP1).Call("POST", api.URL, nil).WantRefusal(refusal.ApprovalRequired)
	rig.Equal(t, "writes", len(api.Requests()), 1)
}

func TestAWriteThatCannotBeRecordedIsNotSentAndReadsGoOn(t *testing.T) {
	api, proxy := serve(parallelLab(t), nil)
	record := filepath.Join(filepath.Dir(proxy.CAFile), "audit.jsonl")
	rig.Check(t, os.Mkdir(record, 0o700))
	client := proxy.Client(rig.HTTP1)
	client.Call("POST", api.URL, nil).WantRefusal(refusal.StoreUnavailable)
	client.Get(api.URL).Want(200, "ok")
	rig.Check(t, os.Remove(record))
	client.Call("POST", api.URL, nil).Want(200, "ok")
	rig.Equal(t, "requests", len(api.Requests()), 2)
}
