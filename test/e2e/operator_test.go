package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/internal/testenv"
	"github.com/postern-proxy/postern/test/rig"
)

func TestRefusalIsReadableByAnyClient(t *testing.T) {
	rig.EachVersion(t, func(t *testing.T, lab *rig.Lab, v rig.Version) {
		api, proxy := serve(lab, nil, "paths: [/v1]")
		client := proxy.Client(v)
		text := client.Get(api.URL).WantRefusal(refusal.RequestNotAllowed)
		wantIn(t, text.Text, "request_not_allowed", api.Host, "did not receive", "routes[].paths", proxy.Lines(1)[0].ID)
		wantIn(t, text.Header.Get("Proxy-Status"), "postern; error=")
		rig.Equal(t, "the code is in the reason phrase", strings.Contains(text.Status, "request_not_allowed"), v == rig.HTTP1)

		var notice struct{ Error, Code string }
		rig.Check(t, json.Unmarshal([]byte(client.Get(api.URL, "Accept", "application/json").Text), &notice))
		wantIn(t, notice.Error, "request_not_allowed")
		rig.Equal(t, "HEAD's body", client.Call("HEAD", api.URL, nil).WantRefusal(refusal.RequestNotAllowed).Text, "")
		client.Get(api.URL+"/v1").Want(200, "ok")
	})
}

func TestEachCallIsOneLineThatGivesNothingAway(t *testing.T) {
	rig.EachVersion(t, func(t *testing.T, lab *rig.Lab, v rig.Version) {
		api := lab.HTTP1Origin(apiName, func(w http.ResponseWriter, r *http.Request) {
			if answer := r.Header.Get("Answer"); answer != "" {
				conn, _, _ := http.NewResponseController(w).Hijack()
				defer conn.Close()
				fmt.Fprint(conn, strings.NewReplacer("|", "\r\n", "KEY", rig.Secret, "URI", r.RequestURI).Replace(answer))
				return
			}
			echoBody(w, r)
		})
		unknown := lab.Origin("unknown.example.com", nil)
		lab.DNS.Set(unknown.Name)
		proxy := lab.Start(routes(api.Route("name: billing", lab.Key()), unknown.Route()))
		client := proxy.Client(v)
		const target = "/planted-path?planted-query"
		client.Call("POST", api.URL+target, strings.NewReader("planted-body"), "Planted-Name", "planted-value").Want(200, "planted-body")
		first := proxy.Lines(1)[0]
		rig.Equal(t, "the line", first, rig.Line{
			ID: first.ID, Sandbox: first.Sandbox, Event: "call", Route: "billing", Host: apiName, Method: "POST",
			Status: 200, Credential: true, RequestBytes: 12, ResponseBytes: 12,
		})
		refusals := []rig.Reply{
			client.Get("https://unlisted.example.com" + target).WantRefusal(refusal.HostNotAllowed),
			client.Get(unknown.URL + target).WantRefusal(refusal.DNSFailed),
			client.Get(api.URL + "/.." + target).WantRefusal(refusal.RequestMalformed),
			client.Get(api.URL+target, "Answer", "KEY URI||").WantRefusal(refusal.OriginBrokeOff),
			client.Get(api.URL+target, "Answer", "HTTP/1.1 302 Found|Location: https://KEY.example.comURI||").WantRefusal(refusal.RedirectNotAllowed),
			proxy.Tunnel(api).Call("GET", target, "planted header").WantRefusal(refusal.RequestMalformed),
		}
		for _, reply := range refusals {
			wantNotIn(t, fmt.Sprint(reply.Status, reply.Header, reply.Text), "planted")
		}
		wantNotIn(t, client.Get(api.URL, "Answer", "HTTP/1.1 401 Bad KEY||no").Want(401, "no").Status, "planted")
		calls := len(refusals) + 2
		proxy.Lines(calls)
		rig.Equal(t, "calls counted", proxy.Metric("postern_calls_total"), float64(calls))
		wantNotIn(t, proxy.Page("/metrics"), "planted", "unlisted")
		proxy.Stop()
		rig.Equal(t, "lines", len(proxy.Lines(0)), calls)
		wantNotIn(t, strings.ToLower(proxy.Output()), "planted")
	})
}

func TestBlockedLogHoldsUpNeitherCallsNorExit(t *testing.T) {
	lab := parallelLab(t)
	unread, pipe, err := os.Pipe()
	rig.Check(t, err)
	defer unread.Close()
	defer pipe.Close()
	lab.Stdout = pipe
	api, proxy := serve(lab, nil)
	const calls = 500 // about twice the lines that a pipe holds
	tunnel := proxy.Tunnel(api)
	for range calls {
		tunnel.Call("POST", "/").Want(200, "ok")
	}
	rig.Equal(t, "requests", len(api.Requests()), calls)
	proxy.Stop()
}

func TestSIGTERMLetsCallsFinish(t *testing.T) {
	rig.EachVersion(t, func(t *testing.T, lab *rig.Lab, v rig.Version) {
		finish := make(chan struct{})
		api, proxy := serve(lab, func(w http.ResponseWriter, r *http.Request) {
			rig.Send(w, "begun, ")
			await(r, finish)
			rig.Send(w, "done")
		})
		client, idle := proxy.Client(v), proxy.Tunnel(api)
		response := client.Open(client.Request("GET", api.URL, nil))
		proxy.Signal(syscall.SIGTERM)
		_, err := idle.Read(make([]byte, 1))
		rig.Equal(t, "the idle connection was closed", err != nil && !os.IsTimeout(err), true)
		rig.Equal(t, "/readyz", proxy.Page("/readyz"), "not ready\n")
		close(finish)
		rig.Finish(t, response).Want(200, "begun, done")
		rig.Equal(t, "the exit code", proxy.Wait(), 0)
		rig.Equal(t, "the logged status", proxy.Lines(1)[0].Status, 200)
	})
}

func TestMistypedKeyStopsTheProxyFromStarting(t *testing.T) {
	config := parallelLab(t).Write("postern.yaml", "listen: {proxy: '127.0.0.1:0'}\nstate_dir: state\nroutes:\n  - {host: api.example.com, path: /v1}\n")
	ctx, cancel := context.WithTimeout(t.Context(), 4*rig.Patience)
	defer cancel()
	output, err := exec.CommandContext(ctx, testenv.Postern(t), "serve", "--config", config).CombinedOutput()
	rig.Equal(t, "it failed", err != nil, true)
	wantIn(t, string(output), "paths")
	wantNotIn(t, string(output), "listening")
}
