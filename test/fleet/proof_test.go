package fleet_test

import (
	"bufio"
	"crypto/ed25519"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"

	"github.com/postern-proxy/postern/internal/fdlimit"
	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/internal/signed"
	"github.com/postern-proxy/postern/internal/testenv"
	"github.com/postern-proxy/postern/test/rig"
)

func signAs(name string, key signed.Key, method, target, body string) string {
	signature := signed.Sign(key, method, target, []byte(body), time.Now())
	signature.Sandbox = name
	return signature.String()
}

func TestATokenProvesASandboxAndGoesNoFurther(t *testing.T) {
	t.Parallel()
	r := start(t, listed)
	token := r.add(`{"name":"job","proof":"token"}`).Token
	r.as(rig.HTTP1, "job", token).Get(r.api.URL).Want(200, "ok")
	r.connecting("Bearer "+token).Get(r.api.URL, "Proxy-Authorization", "Bearer "+token).Want(200, "ok")
	rig.Equal(t, "no proof", r.outcome(r.Client(rig.HTTP1)), "sandbox_unknown")
	rig.Equal(t, "another's name", r.outcome(r.as(rig.HTTP1, "listed", token)), "sandbox_unknown")

	known := r.ClientFrom(rig.HTTP1, "127.0.0.9")
	for _, bad := range []string{"", "Bearer", "Bearer " + token + "x", "Basic !", "Digest " + token, signed.Scheme + " x"} {
		rig.Equal(t, "a listed address with the proof "+bad, r.outcome(known, "Proxy-Authorization", bad), "sandbox_unknown")
	}
	rig.Equal(t, "two proofs", r.outcome(known, "Proxy-Authorization", "Bearer "+token, "Proxy-Authorization", "x"), "sandbox_unknown")
	rig.Equal(t, "a listed address", r.outcome(known), "ok")
	rig.Equal(t, "absolute form", r.outcome(known, "Proxy-Authorization", "Bearer "+token), "ok")

	// With --proxy-anyauth, curl sends the token only after a 407.
	output, err := exec.CommandContext(t.Context(), testenv.Program(t, "curl"), "-q", "-sS", "--noproxy", "", "--proxy-anyauth", "--cacert", r.CAFile,
		"-x", "http://job:"+token+"@"+r.Address, r.api.URL).CombinedOutput()
	rig.Equal(t, "curl", fmt.Sprint(string(output), err), "ok<nil>")

	r.Stop()
	seen := fmt.Sprint(r.api.Requests(), r.plain.Requests(), r.Output())
	rig.Equal(t, "a proof was passed on", strings.Contains(seen, token) || strings.Contains(seen, "Proxy-Authorization:"), false)
	rig.Equal(t, "the first call's sandbox", r.Lines(2)[1].Sandbox, "job")
}

func TestASignatureWorksOnceAndForOneRequest(t *testing.T) {
	t.Parallel()
	r := start(t, "")
	key, client := r.add(`{"name":"job","proof":"key"}`).Key, r.Client(rig.HTTP1)
	r.add(`{"name":"other","proof":"key"}`)
	r.connecting(signAs("job", key, "CONNECT", r.api.Host, "")).Get(r.api.URL).Want(200, "ok")
	post := func(proof, body string) rig.Reply {
		return client.Call("POST", r.plain.URL+"/", strings.NewReader(body), "Proxy-Authorization", proof)
	}
	post(signAs("other", key, "POST", r.plain.URL+"/", "body"), "body").WantRefusal(refusal.SandboxUnknown)
	proof := signAs("job", key, "POST", r.plain.URL+"/", "body")
	post(proof, "else").WantRefusal(refusal.SandboxUnknown)
	post(proof, "body").Want(200, "ok")
	post(proof, "body").WantRefusal(refusal.SandboxUnknown)
}

func TestAConnectionNeverBecomesTheNextSandboxAtItsAddress(t *testing.T) {
	rig.EachVersion(t, func(t *testing.T, _ *rig.Lab, v rig.Version) {
		const job = `{"name":"job","proof":"source","source":"127.0.0.2"}`
		r := start(t, "")
		r.add(job)
		old := r.ClientFrom(v, "127.0.0.2")
		old.Call("POST", r.api.URL, nil).WantRefusal(refusal.ApprovalRequired)
		r.remove("job")
		rig.Equal(t, "the approvals", r.lab.Command("approvals", "list", "--json"), "[]\n")
		r.add(job)
		old.Get(r.api.URL).WantRefusal(refusal.SandboxUnknown)
		r.ClientFrom(v, "127.0.0.2").Get(r.api.URL).Want(200, "ok")
	})
}

func TestExpiryCutsAStream(t *testing.T) {
	t.Parallel()
	r := start(t, "")
	client := r.as(rig.HTTP2, "job", r.add(`{"name":"job","proof":"token","lifetime_seconds":4}`).Token)
	wantCut(t, r.stream(client))
	rig.Equal(t, "the sandboxes", r.Metric("postern_sandboxes"), 0)
}

func TestAJWTOutlastsAReloadButNotItsExpiry(t *testing.T) {
	t.Parallel()
	public, private, err := ed25519.GenerateKey(nil)
	rig.Check(t, err)
	keys, err := json.Marshal(jose.JSONWebKeySet{Keys: []jose.JSONWebKey{{Key: public}}})
	rig.Check(t, err)
	file := filepath.Join(t.TempDir(), "jwks.json")
	rig.Check(t, os.WriteFile(file, keys, 0o600))
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: jose.EdDSA, Key: private}, nil)
	rig.Check(t, err)
	issue := func(subject string, life time.Duration) string {
		token, err := jwt.Signed(signer).Claims(jwt.Claims{
			Issuer: "cluster", Audience: jwt.Audience{"postern"}, Subject: subject, Expiry: jwt.NewNumericDate(time.Now().Add(life)),
		}).Serialize()
		rig.Check(t, err)
		return token
	}
	r := start(t, fmt.Sprintf("sandboxes:\n  - name: pods\n    jwt: {issuer: cluster, audience: postern, subject: agent-*, jwks_file: %q}\n", file))
	rig.Equal(t, "as a password", r.outcome(r.as(rig.HTTP1, "any", issue("agent-1", time.Hour))), "ok")
	rig.Equal(t, "another subject", r.outcome(r.as(rig.HTTP1, "any", issue("admin", time.Hour))), "sandbox_unknown")

	lasting := r.connecting("Bearer " + issue("agent-1", time.Hour))
	lasting.Get(r.api.URL).Want(200, "ok")
	r.lab.Write("postern.yaml", read(t, r.lab.Dir, "postern.yaml")+"    routes: [plain]\n")
	r.Signal(syscall.SIGHUP)
	rig.Eventually(t, "the new policy to reach the tunnel", func() bool { return lasting.Get(r.api.URL).StatusCode != http.StatusOK })
	lasting.Get(r.api.URL).WantRefusal(refusal.HostNotAllowed)

	brief := r.as(rig.HTTP1, "any", issue("agent-2", 4*time.Second))
	stream := brief.Open(brief.Request("GET", r.plain.URL+"/stream", nil))
	rig.Equal(t, "the stream's status", stream.StatusCode, http.StatusOK)
	wantCut(t, stream)
}

func TestABurstOfClientsMayAllProveThemselves(t *testing.T) {
	t.Parallel()
	r := start(t, "")
	token := r.add(`{"name":"job","proof":"token"}`).Token
	burst := make([]net.Conn, min(3000, fdlimit.Serving()/5))
	for i := range burst {
		conn, err := net.Dial("tcp", r.Address)
		rig.Check(t, err)
		t.Cleanup(func() { _ = conn.Close() })
		burst[i] = conn
	}
	for _, conn := range burst {
		fmt.Fprintf(conn, "CONNECT %s HTTP/1.1\r\nHost: %[1]s\r\nProxy-Authorization: Bearer %s\r\n\r\n", r.api.Host, token)
	}
	for _, conn := range burst {
		rig.Check(t, conn.SetDeadline(time.Now().Add(rig.Patience)))
		response, err := http.ReadResponse(bufio.NewReader(conn), nil)
		rig.Check(t, err)
		rig.Equal(t, "the answer to CONNECT", response.StatusCode, http.StatusOK)
	}
}
