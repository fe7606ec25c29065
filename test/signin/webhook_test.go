package signin

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/postern-proxy/postern/internal/approval"
	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/test/rig"
)

func TestTheWebhookIsSignedHoldsNoArgumentsAndMayFail(t *testing.T) {
	t.Parallel()
	type delivery struct {
		http.Header
		body []byte
	}
	deliveries, statuses := make(chan delivery, 8), make(chan int, 2)
	statuses <- http.StatusNoContent
	statuses <- http.StatusInternalServerError
	close(statuses)
	hook := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		w.WriteHeader(<-statuses)
		deliveries <- delivery{r.Header, body}
	}))
	defer hook.Close()
	s := newSite(t)
	s.Write("hook-key", "first-key-0123456789")
	s.start(s.certFiles(), fmt.Sprintf("webhook: {url: %q, key: {file: hook-key}}", hook.URL))

	announce := func(body, key string) {
		s.post(body).WantRefusal(refusal.ApprovalRequired)
		s.post(body).WantRefusal(refusal.ApprovalRequired)
		rig.Eventually(t, "a notice", func() bool { return len(deliveries) > 0 })
		got, mac := <-deliveries, hmac.New(sha256.New, []byte(key))
		fmt.Fprintf(mac, "%s.%s", got.Get("Postern-Timestamp"), got.body)
		rig.Equal(t, "signature", got.Get("Postern-Signature"), fmt.Sprintf("v1=%x", mac.Sum(nil)))

		pending := s.pending()
		call, notice := pending[len(pending)-1], map[string]any{}
		rig.Check(t, json.Unmarshal(got.body, &notice))
		expires, _ := call.Expires.MarshalText()
		want := map[string]any{"v": 1.0, "id": call.ID, "sandbox": "ci", "action": "POST", "class": "unknown", "expires": string(expires), "url": s.url}
		if !maps.Equal(notice, want) {
			t.Errorf("got the notice %v, want %v", notice, want)
		}
	}
	announce("one", "first-key-0123456789")
	rig.Equal(t, "failures", s.proxy.Metric("postern_webhook_failures_total"), 0)

	s.Write("hook-key", "the-second-key-0123456789")
	announce("two", "the-second-key-0123456789")
	rig.Eventually(t, "a failure to be counted", func() bool { return s.proxy.Metric("postern_webhook_failures_total") == 1 })
	rig.Equal(t, "calls still waiting", len(s.pending()), 2)
	rig.Equal(t, "notices for retries", len(deliveries), 0)
}

func (s *site) post(body string) rig.Reply {
	return s.proxy.Client(rig.HTTP1).Call(http.MethodPost, s.api.URL+"/pay", strings.NewReader(body))
}

func (s *site) pending() (calls []approval.Summary) {
	rig.Check(s.t, json.Unmarshal([]byte(s.Command("approvals", "list", "--json")), &calls))
	return calls
}
