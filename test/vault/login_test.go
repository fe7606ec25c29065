package vault

import (
	"crypto"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/vault/api"

	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/internal/testenv"
	"github.com/postern-proxy/postern/test/rig"
)

func TestNoCallFailsOrIsStaleAcrossAHundredRotations(t *testing.T) {
	s := newSite(t)
	origin := s.Origin("api.example.com", func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(w, strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer value-"))
	})
	client := s.start(s.appRole("1h", "1h"), origin.Route(stored)).Client(rig.HTTP2)
	client.Get(origin.URL).Want(200, "1")
	var acknowledged, calls atomic.Int64
	stop := load(t, 64, func() {
		floor := acknowledged.Load()
		reply := client.Get(origin.URL)
		if carried, err := strconv.ParseInt(reply.Text, 10, 64); err != nil || carried < floor {
			t.Errorf("after write %d: %s %q", floor, reply.Status, reply.Text)
		}
		calls.Add(1)
	})
	for n := int64(2); n <= 101; n++ {
		before := calls.Load()
		s.put(fmt.Sprint("value-", n))
		acknowledged.Store(n)
		rig.Eventually(t, "a call", func() bool { return calls.Load() > before })
	}
	stop()
	client.Get(origin.URL).Want(200, "101")
}

func TestLoadRunsThroughSeveralLoginsAndAnOldTokenOutlastsItsCalls(t *testing.T) {
	s := newSite(t)
	origin, streams := s.Origin("api.example.com", nil), s.Origin("stream.example.com", stream)
	proxy := s.start(s.appRole("4s", "5s"), origin.Route(stored), streams.Route(leased))
	client := proxy.Client(rig.HTTP2)
	stop := load(t, 4, func() {
		client.Get(origin.URL).Want(200, "ok")
		time.Sleep(5 * time.Millisecond)
	})
	awaitLogin := func() {
		before := requests(proxy, "login")
		rig.Eventually(t, "a login", func() bool { return requests(proxy, "login") > before })
	}
	client.Get(origin.URL).Want(200, "ok")
	awaitLogin()
	client.Open(client.Request("GET", streams.URL+"/stream", nil))
	awaitLogin()
	client.Get(origin.URL).Want(200, "ok")
	rig.Equal(t, "leases under the replaced token", s.vault.Leases(), 1)
	rig.Eventually(t, "the lease to end at its token's maximum TTL", func() bool { return s.vault.Leases() == 0 })
	stop()
	rig.Equal(t, "the token has life left", proxy.Metric("postern_vault_token_seconds") > 0, true)
}

func TestPosternRecoversFromASealAndAFreezeThatOutlastItsToken(t *testing.T) {
	s := newSite(t)
	keyed, open := s.Origin("api.example.com", nil), s.Origin("open.example.com", nil)
	auth := s.appRole("2s", "2s")
	s.vault.Freeze()
	proxy := s.start(auth, keyed.Route(stored), open.Route())
	client := proxy.Client(rig.HTTP2)
	client.Get(open.URL).Want(200, "ok")
	stop := load(t, 1, func() {
		client.Get(open.URL).Want(200, "ok")
		time.Sleep(10 * time.Millisecond)
	})
	s.vault.Thaw()
	awaitRecovery(t, client, keyed.URL)

	s.vault.Freeze()
	client.Get(keyed.URL).WantRefusal(refusal.CredentialUnavailable)
	s.vault.Thaw()
	awaitRecovery(t, client, keyed.URL)

	rig.Check(t, s.vault.Client.Sys().Seal())
	rig.Eventually(t, "the token to expire", func() bool { return proxy.Metric("postern_vault_token_seconds") == 0 })
	client.Get(keyed.URL).WantRefusal(refusal.CredentialUnavailable)
	rig.Equal(t, "logins failed", proxy.Metric("postern_vault_errors_total", `operation="login"`) > 0, true)
	s.vault.Unseal()
	awaitRecovery(t, client, keyed.URL)
	stop()
}

func TestOnlyADeadTokenLeadsToALogin(t *testing.T) {
	s := newSite(t)
	keyed, minted, denied := s.Origin("api.example.com", nil), s.Origin("lease.example.com", nil), s.Origin("denied.example.com", nil)
	proxy := s.start(s.appRole("1h", "1h"),
		keyed.Route(stored), minted.Route(leased), denied.Route("credential: {vault: {path: secret/other, field: key}}"))
	client := proxy.Client(rig.HTTP2)
	for range 20 {
		client.Get(denied.URL).WantRefusal(refusal.CredentialUnavailable)
	}
	rig.Equal(t, "logins after denials", requests(proxy, "login"), 1)
	for _, origin := range []*rig.Origin{keyed, minted} {
		client.Get(origin.URL).Want(200, "ok")
		s.awaitNoLease(proxy)
		s.revokeTokens("approle")
		client.Get(origin.URL).Want(200, "ok")
	}
	rig.Equal(t, "logins after two revocations", requests(proxy, "login"), 3)
	rig.Equal(t, "leases for two calls", s.issued.Load(), 2)
	if page := proxy.Page("/metrics"); strings.Contains(page, "secret/") || strings.Contains(page, "consul") {
		t.Error("a metric names a Vault path")
	}
	proxy.Stop()
	left, err := s.vault.Client.Logical().List("sys/leases/lookup/auth/approle/login")
	rig.Check(t, err)
	rig.Equal(t, "tokens left after a stop", left, nil)
}

func TestAGivenTokenIsRenewedWhileIdleAndNeverRevoked(t *testing.T) {
	s := newSite(t)
	origin := s.Origin("api.example.com", nil)
	testenv.Postern(t) // not on the token's time
	made, err := s.vault.Client.Auth().Token().Create(&api.TokenCreateRequest{Policies: []string{"postern"}, Period: "4s"})
	rig.Check(t, err)
	s.Write("token", made.Auth.ClientToken)
	proxy := s.start("token_file: token", origin.Route(stored))
	rig.Eventually(t, "renewals past the first term", func() bool { return requests(proxy, "renew") >= 4 })
	proxy.Client(rig.HTTP1).Get(origin.URL).Want(200, "ok")
	proxy.Stop()
	_, err = s.vault.Client.Auth().Token().Lookup(made.Auth.ClientToken)
	rig.Check(t, err)
}

func signJWT(key *rsa.PrivateKey, claims object) string {
	encode := base64.RawURLEncoding.EncodeToString
	claims["iat"], claims["exp"] = time.Now().Unix(), time.Now().Add(time.Hour).Unix()
	payload, _ := json.Marshal(claims)
	signed := encode([]byte(`{"alg":"RS256"}`)) + "." + encode(payload)
	digest := sha256.Sum256([]byte(signed))
	signature, _ := rsa.SignPKCS1v15(nil, key, crypto.SHA256, digest[:])
	return signed + "." + encode(signature)
}

func TestAJWTLoginReadsItsFileAnewAndGetsIdentityTokens(t *testing.T) {
	s := newSite(t)
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	rig.Check(t, err)
	der, err := x509.MarshalPKIXPublicKey(key.Public())
	rig.Check(t, err)
	s.vault.Write("sys/auth/ci", object{"type": "jwt"})
	s.vault.Write("auth/ci/config", object{
		"jwt_validation_pubkeys": string(pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: der})),
	})
	s.vault.Write("auth/ci/role/app", object{"role_type": "jwt", "user_claim": "sub", "bound_audiences": "vault", "token_policies": "postern"})
	s.vault.Write("identity/oidc/key/app", object{"allowed_client_ids": "*", "algorithm": "EdDSA"})
	s.vault.Write("identity/oidc/role/app", object{"key": "app", "ttl": "5m"})
	writeJWT := func(audience string) {
		s.Write("jwt", signJWT(key, object{"sub": "job", "aud": audience}))
	}

	writeJWT("another")
	origin := s.Origin("api.example.com", nil)
	proxy := s.start("jwt: {mount: ci, role: app, token_file: jwt}", origin.Route("credential: {vault: {path: identity/oidc/token/app, field: token}}"))
	client := proxy.Client(rig.HTTP2)
	for range 50 {
		client.Get(origin.URL).WantRefusal(refusal.CredentialUnavailable)
	}
	rig.Equal(t, "refused logins back off", requests(proxy, "login") < 15, true)
	writeJWT("vault")
	awaitRecovery(t, client, origin.URL)
	token := strings.TrimPrefix(origin.Last().Header.Get("Authorization"), "Bearer ")
	rig.Equal(t, "the identity token is valid", s.vault.Write("identity/oidc/introspect", object{"token": token})["active"], true)
}

func TestAKubernetesLoginIsReviewedByTheCluster(t *testing.T) {
	s := newSite(t)
	const account = "system:serviceaccount:agents:postern"
	var reviews atomic.Int64
	cluster := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		reviews.Add(1)
		_ = json.NewEncoder(w).Encode(object{"status": object{
			"authenticated": true, "audiences": []string{"vault"}, "user": object{"username": account, "uid": "1"},
		}})
	}))
	defer cluster.Close()
	ca, err := os.ReadFile(s.CA.File)
	rig.Check(t, err)
	s.vault.Write("sys/auth/kubernetes", object{"type": "kubernetes"})
	s.vault.Write("auth/kubernetes/config", object{"kubernetes_host": cluster.URL, "kubernetes_ca_cert": string(ca), "disable_local_ca_jwt": true})
	s.vault.Write("auth/kubernetes/role/app", object{
		"bound_service_account_names": "postern", "bound_service_account_namespaces": "agents", "audience": "vault", "token_policies": "postern",
	})
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	rig.Check(t, err)
	s.Write("jwt", signJWT(key, object{
		"sub": account, "aud": []string{"vault"},
		"kubernetes.io": object{"namespace": "agents", "serviceaccount": object{"name": "postern", "uid": "1"}},
	}))
	origin := s.Origin("api.example.com", nil)
	s.start("kubernetes: {role: app, token_file: jwt}", origin.Route(stored)).Client(rig.HTTP2).Get(origin.URL).Want(200, "ok")
	rig.Equal(t, "the credential", origin.Last().Header.Get("Authorization"), "Bearer value-1")
	rig.Equal(t, "reviews", reviews.Load(), 1)
}

func TestOneUnmountedPathDoesNotWidenThePolicyForTheOthers(t *testing.T) {
	s := newSite(t)
	cmd := exec.CommandContext(t.Context(), testenv.Postern(t), "vault", "policy", "--config", s.Write("policy.yaml", fmt.Sprintf(`
vault: {address: %q, auth: {approle: {role_id: later, secret_id_file: later}}}
routes: [{host: a.test, %s}, {host: b.test, credential: {vault: {path: later/app, field: key}}}]`, s.vault.Address, stored)))
	cmd.Env = []string{"VAULT_TOKEN=" + s.vault.Token}
	out, err := cmd.CombinedOutput()
	rig.Check(t, err)
	for text, want := range map[string]bool{`"secret/data/app"`: true, "secret/app": false, `"later/data/app"`: true, "holds later/app,": true} {
		if strings.Contains(string(out), text) != want {
			t.Errorf("want %s: %v, in:\n%s", text, want, out)
		}
	}
}
