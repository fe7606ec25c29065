package e2e

import (
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/test/rig"
)

func TestASandboxCannotFillMemoryWithBodiesToConfirm(t *testing.T) {
	lab := parallelLab(t)
	api, proxy := serveConfirmed(lab, nil)
	client, large := proxy.Client(rig.HTTP1), strings.Repeat("a", 7<<20)
	var stalled []*io.PipeWriter
	for range 5 {
		body, upload := io.Pipe()
		defer upload.Close()
		stalled = append(stalled, upload)
		go func() {
			if response, err := client.HTTP.Do(client.Request("POST", api.URL, body)); err == nil {
				response.Body.Close()
			}
		}()
		_, _ = io.WriteString(upload, large) // it fails for the one that is refused
	}
	rig.Eventually(t, "a refusal", func() bool { return strings.Contains(proxy.Output(), string(refusal.RateLimited)) })
	post := func(c *rig.Client) rig.Reply { return c.Call("POST", api.URL, strings.NewReader(large)) }
	post(proxy.ClientFrom(rig.HTTP1, "127.0.0.2")).WantRefusal(refusal.ApprovalRequired)
	for _, upload := range stalled {
		upload.CloseWithError(io.ErrUnexpectedEOF)
	}
	proxy.Lines(len(stalled) + 1)
	post(client).WantRefusal(refusal.ApprovalRequired)
}

func TestABodyOfControlCharactersIsNotStoredAtManyTimesItsSize(t *testing.T) {
	lab, doc := parallelLab(t), new(document)
	api, proxy := serveConfirmed(lab, doc.serve)
	body := strings.Repeat("\x01", 64<<10)
	post := func() rig.Reply { return proxy.Client(rig.HTTP1).Call("POST", api.URL, strings.NewReader(body)) }
	post().WantRefusal(refusal.ApprovalRequired)
	var pending []struct{ ID string }
	rig.Check(t, json.Unmarshal([]byte(lab.Command("approvals", "list", "--json")), &pending))
	if size := len(lab.Command("approvals", "show", "--json", pending[0].ID)); size > 4*len(body) {
		t.Errorf("%d bytes are kept as %d", len(body), size)
	}
	decideNewest(t, lab, "approve", "--yes")
	post().Want(200, "")
	rig.Equal(t, "sent as it came", doc.String() == "1 "+body, true)
}

func TestAClientsWildcardDoesNotDisplaceTheApprovedETag(t *testing.T) {
	lab, doc := parallelLab(t), &document{text: "old"}
	api, proxy := serveConfirmed(lab, doc.serve)
	put := func() rig.Reply {
		return proxy.Client(rig.HTTP1).Call("PUT", api.URL, strings.NewReader("new"), "If-Match", "*")
	}
	put().WantRefusal(refusal.ApprovalRequired)
	decideNewest(t, lab, "approve", "--yes")
	put()
	for _, r := range api.Requests() {
		if r.Method == http.MethodPut {
			rig.Equal(t, "If-Match", r.Header.Get("If-Match"), `"old"`)
		}
	}
	rig.Equal(t, "the document", doc.String(), "1 new")
}
