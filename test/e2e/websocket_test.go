package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/coder/websocket"

	"github.com/postern-proxy/postern/test/rig"
)

// echoMessages answers each message with itself and the Authorization header.
func echoMessages(w http.ResponseWriter, r *http.Request) {
	conn, err := websocket.Accept(w, r, &websocket.AcceptOptions{CompressionMode: websocket.CompressionContextTakeover})
	for err == nil {
		var message []byte
		if _, message, err = conn.Read(r.Context()); err == nil {
			err = conn.Write(r.Context(), websocket.MessageText, append(message, r.Header.Get("Authorization")...))
		}
	}
}

func TestWebSocketIsKeyedAndScrubbed(t *testing.T) {
	lab := parallelLab(t)
	api, proxy := serve(lab, echoMessages, lab.Key())
	conn, _, err := websocket.Dial(t.Context(), api.URL, &websocket.DialOptions{
		HTTPClient: proxy.Client(rig.HTTP1).HTTP, CompressionMode: websocket.CompressionContextTakeover,
	})
	rig.Check(t, err)
	for _, sent := range []string{"short ", strings.Repeat("long ", 4000)} {
		rig.Check(t, conn.Write(t.Context(), websocket.MessageText, []byte(sent)))
		_, got, err := conn.Read(t.Context())
		rig.Check(t, err)
		wantIn(t, string(got), sent+"Bearer ")
		wantNotIn(t, string(got), rig.Secret)
	}
	rig.Check(t, conn.Close(websocket.StatusNormalClosure, ""))
	rig.Equal(t, "Authorization", api.Last().Header.Get("Authorization"), bearer)
	line := proxy.Lines(1)[0]
	rig.Equal(t, "the logged outcome", fmt.Sprint(line.Status, line.Refusal, line.Cause), "101")
}

func TestWebSocketEndsAtItsRoutesLimits(t *testing.T) {
	t.Parallel()
	for limit, code := range map[string]string{"idle: 3s": "deadline_exceeded", "request: 1KiB": "request_too_large", "response: 1KiB": "response_too_large"} {
		t.Run(code, func(t *testing.T) {
			api, proxy := serve(parallelLab(t), echoMessages, "limits: {"+limit+"}")
			conn, _, err := websocket.Dial(t.Context(), api.URL, &websocket.DialOptions{HTTPClient: proxy.Client(rig.HTTP1).HTTP})
			rig.Check(t, err)
			defer func() { _ = conn.CloseNow() }()
			rig.Check(t, conn.Write(t.Context(), websocket.MessageBinary, make([]byte, 2000)))
			rig.Equal(t, "the logged refusal", proxy.Lines(1)[0].Refusal, code)
		})
	}
}
