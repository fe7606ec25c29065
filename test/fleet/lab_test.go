// Package fleet_test adds and removes sandboxes on real replicas.
package fleet_test

import (
	"bytes"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/getkin/kin-openapi/openapi3filter"
	"github.com/getkin/kin-openapi/routers"
	"github.com/getkin/kin-openapi/routers/legacy"

	"github.com/postern-proxy/postern/internal/fleet"
	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/internal/signed"
	"github.com/postern-proxy/postern/internal/testenv"
	"github.com/postern-proxy/postern/test/rig"
)

const (
	controlKey = "first-control-key-0123456789abcdef"
	nextKey    = "second-control-key-0123456789abcdef"
	sandboxes  = "/v1/sandboxes"
	// listed is a sandbox of the config's own.
	listed = "sandboxes:\n  - {name: listed, from: [127.0.0.9/32]}\n"
)

var described = sync.OnceValues(func() (routers.Router, error) {
	doc, err := openapi3.NewLoader().LoadFromFile(filepath.Join("..", "..", "docs", "openapi.yaml"))
	if err != nil {
		return nil, err
	}
	return legacy.NewRouter(doc) // it validates the document
})

// replica has origins of its own, whose /stream stays open.
type replica struct {
	*rig.Proxy
	t          *testing.T
	lab        *rig.Lab
	api, plain *rig.Origin
}

func origin(w http.ResponseWriter, r *http.Request) {
	rig.Send(w, "ok")
	if r.URL.Path == "/stream" {
		<-r.Context().Done()
	}
}

func start(t *testing.T, config string) *replica {
	t.Helper()
	lab := rig.New(t)
	lab.Admin = testenv.ReserveAddress(t)
	lab.Write("control", controlKey+"\n")
	lab.Write("control-other", controlKey)
	r := &replica{t: t, lab: lab, api: lab.Origin("api.example.com", origin), plain: lab.PlainOrigin("plain.example.com", origin)}
	r.Proxy = lab.Start(fmt.Sprintf("admin: {control_keys: [{file: control}, {file: control-other}]}\napprovals: {hold: 1ms}\nplain_http: [%q]\nroutes:\n%s%s%s",
		r.plain.Host, r.api.Route("name: api", "confirm: [POST]"), r.plain.Route("name: plain"), config))
	return r
}

func sign(key signed.Key, method, target, body string) string {
	return signed.Sign(key, method, target, []byte(body), time.Now()).String()
}

// send checks the answer, and a request that was accepted, against the OpenAPI file.
func (r *replica) send(authorization, method, target, body string) (int, []byte) {
	r.t.Helper()
	build := func() *http.Request {
		return r.Client(rig.HTTP1).Request(method, "http://"+r.lab.Admin+target, bytes.NewBufferString(body),
			"Authorization", authorization, "Content-Type", "application/json", "Connection", "close")
	}
	response, err := (&http.Client{Transport: new(http.Transport), Timeout: rig.Patience}).Do(build())
	rig.Check(r.t, err)
	answer := []byte(rig.Finish(r.t, response).Text)

	router, err := described()
	rig.Check(r.t, err)
	input := &openapi3filter.RequestValidationInput{
		Request: build(), Options: &openapi3filter.Options{AuthenticationFunc: openapi3filter.NoopAuthenticationFunc, IncludeResponseStatus: true},
	}
	input.Route, input.PathParams, err = router.FindRoute(input.Request)
	rig.Check(r.t, err)
	if response.StatusCode < http.StatusBadRequest {
		rig.Check(r.t, openapi3filter.ValidateRequest(r.t.Context(), input))
	}
	rig.Check(r.t, openapi3filter.ValidateResponse(r.t.Context(), &openapi3filter.ResponseValidationInput{
		RequestValidationInput: input, Options: input.Options,
		Status: response.StatusCode, Header: response.Header, Body: io.NopCloser(bytes.NewReader(answer)),
	}))
	return response.StatusCode, answer
}

func (r *replica) want(status int, method, target, body string) []byte {
	r.t.Helper()
	got, answer := r.send(sign(controlKey, method, target, body), method, target, body)
	if got != status {
		r.t.Fatalf("%s %s %.200s: got %d %s, want %d", method, target, body, got, answer, status)
	}
	return answer
}

func (r *replica) add(body string) (added fleet.Added) {
	r.t.Helper()
	rig.Check(r.t, json.Unmarshal(r.want(http.StatusCreated, "POST", sandboxes, body), &added))
	return added
}

func (r *replica) remove(name string) { r.want(http.StatusOK, "DELETE", sandboxes+"/"+name, "") }

// as is a client with the proxy URL http://name:token@proxy.
func (r *replica) as(v rig.Version, name, token string) *rig.Client {
	client := r.Client(v)
	client.HTTP.Transport.(*http.Transport).Proxy = http.ProxyURL(&url.URL{Scheme: "http", Host: r.Address, User: url.UserPassword(name, token)})
	return client
}

// outcome is "ok" or the refusal's code, for an absolute-form call.
func (r *replica) outcome(client *rig.Client, headers ...string) string {
	r.t.Helper()
	reply := client.Get(r.plain.URL+"/", headers...)
	if code := reply.Header.Get(refusal.Header); code != "" {
		return code
	}
	return reply.Text
}

func (r *replica) await(want string, client *rig.Client) {
	r.t.Helper()
	rig.Eventually(r.t, want, func() bool { return r.outcome(client) == want })
}

// connecting is a client that puts a proof on its CONNECT.
func (r *replica) connecting(proof string) *rig.Client {
	client := r.Client(rig.HTTP2)
	transport := client.HTTP.Transport.(*http.Transport)
	transport.ProxyConnectHeader, transport.TLSClientConfig = http.Header{"Proxy-Authorization": {proof}}, &tls.Config{RootCAs: r.Roots}
	return client
}

func (r *replica) stream(client *rig.Client) *http.Response {
	r.t.Helper()
	response := client.Open(client.Request("GET", r.api.URL+"/stream", nil))
	rig.Equal(r.t, "the stream's status", response.StatusCode, http.StatusOK)
	return response
}

// wantCut tells a cut from the client's or the route's own timeout, which come much later.
func wantCut(t *testing.T, stream *http.Response) {
	t.Helper()
	patience := time.AfterFunc(rig.Patience/2, func() { _ = stream.Body.Close() })
	rig.Finish(t, stream).WantCut()
	rig.Equal(t, "the proxy ended the stream", patience.Stop(), true)
}

func read(t *testing.T, path ...string) string {
	t.Helper()
	content, err := os.ReadFile(filepath.Join(path...))
	rig.Check(t, err)
	return string(content)
}
