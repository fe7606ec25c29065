package jwtcheck

import (
	"crypto/ed25519"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"

	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/internal/testenv"
	"github.com/postern-proxy/postern/rules"
)

type object = map[string]any

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func write(t *testing.T, path, text string) string {
	t.Helper()
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func entry(t *testing.T, settings string) *rules.JWT {
	config := "routes: [{host: example.com}]\nsandboxes: [{name: pods, jwt: {audience: postern, scope: egress, " + settings + "}}]"
	return must(rules.Load(write(t, filepath.Join(t.TempDir(), "postern.yaml"), config))).JWTs()[0]
}

// fileEntry is for the issuer "i", with these keys in a file.
func fileEntry(t *testing.T, keys ...jose.JSONWebKey) *rules.JWT {
	return entry(t, `issuer: i, subject: "agent*", jwks_file: `+write(t, filepath.Join(t.TempDir(), "keys"), published(keys...)))
}

func newKey(id string) jose.JSONWebKey {
	_, key, _ := ed25519.GenerateKey(nil)
	return jose.JSONWebKey{Key: key, KeyID: id, Algorithm: string(jose.EdDSA)}
}

func published(keys ...jose.JSONWebKey) string {
	list := []any{object{"kty": "of the future"}}
	for _, key := range keys {
		list = append(list, key.Public())
	}
	return string(must(json.Marshal(object{"keys": list})))
}

func sign(key jose.JSONWebKey, changes object) string {
	said := object{"iss": "i", "aud": "postern", "sub": "agent", "scope": "read egress", "exp": time.Now().Add(time.Hour).Unix()}
	maps.Copy(said, changes)
	maps.DeleteFunc(said, func(_ string, value any) bool { return value == nil })
	return must(jwt.Signed(must(jose.NewSigner(jose.SigningKey{Algorithm: jose.SignatureAlgorithm(key.Algorithm), Key: key}, nil))).Claims(said).Serialize())
}

// want expects a refusal whose cause has these words, or with none a sandbox.
func want(t *testing.T, c *Checker, entry *rules.JWT, token, cause string) rules.Caller {
	t.Helper()
	caller, expires, err := c.Check(t.Context(), entry, token)
	refused, _ := errors.AsType[*refusal.Error](err)
	switch {
	case cause == "":
		if err != nil || caller.Name() != "pods" || !expires.After(time.Now()) {
			t.Errorf("got %#v until %v, want a sandbox", err, expires)
		}
	case refused == nil || refused.Code != refusal.SandboxUnknown || !strings.Contains(refused.Cause, cause) || caller != rules.Caller{}:
		t.Errorf("got %#v, want a refusal for %q", err, cause)
	case strings.Contains(fmt.Sprintf("%#v", refused), token):
		t.Error("the refusal quotes the token")
	}
	return caller
}

func TestEveryClaimIsChecked(t *testing.T) {
	key, now := newKey("a"), time.Now().Unix()
	pods := fileEntry(t, key)
	for _, c := range []struct {
		changes object
		cause   string
	}{
		{nil, ""},
		{object{"iss": "i/"}, "another issuer"},
		{object{"aud": []string{"vault", "postern"}}, ""},
		{object{"aud": "vault"}, "another audience"},
		{object{"exp": nil}, "no expiry"},
		{object{"exp": now}, "expired"},
		{object{"exp": "soon"}, "malformed"},
		{object{"nbf": now + 10}, ""},
		{object{"nbf": now + 600}, "not yet"},
		{object{"sub": nil}, "no subject"},
		{object{"sub": "admin"}, "lacks"},
		{object{"scope": "egress2"}, "lacks"},
		{object{"scope": nil, "scp": []string{"read", "egress"}}, ""},
		{object{"scope": nil, "scp": "read egress"}, ""},
		{object{"padding": strings.Repeat("a", maxToken)}, "too long"},
	} {
		want(t, New(), pods, sign(key, c.changes), c.cause)
	}
}

func TestOnlyTheIssuersPrivateKeySigns(t *testing.T) {
	key := newKey("a")
	pods, good := fileEntry(t, key), sign(key, nil)
	want(t, New(), pods, good, "")
	want(t, New(), pods, sign(newKey("a"), nil), "not signed by")
	public := []byte(key.Public().Key.(ed25519.PublicKey))
	want(t, New(), pods, sign(jose.JSONWebKey{Key: public, KeyID: "a", Algorithm: "HS256"}, nil), "public-key")
	want(t, New(), pods, "eyJhbGciOiJub25lIn0."+strings.Split(good, ".")[1]+".", "public-key")
	key.Use = "enc"
	want(t, New(), fileEntry(t, key), good, "not signed by")
}

func TestEachPodIsASandboxOfItsOwn(t *testing.T) {
	key := newKey("a")
	pods := fileEntry(t, key)
	id := func(subject, pod string) string {
		return want(t, New(), pods, sign(key, object{"sub": subject, "kubernetes.io": object{"pod": object{"uid": pod}}}), "").ID()
	}
	if first := id("agent", "1"); first != id("agent", "1") || first == id("agent", "2") || first == id("agent2", "1") {
		t.Error("a sandbox is not one subject and pod")
	}
}

func TestKeysFollowTheirSource(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		old, next, c := newKey("old"), newKey("next"), New()
		pods := fileEntry(t, old)
		want(t, c, pods, sign(old, nil), "")

		write(t, pods.JWKSFile, published(old, next))
		time.Sleep(pause)
		want(t, c, pods, sign(next, nil), "")

		write(t, pods.JWKSFile, published(next))
		time.Sleep(refreshAfter)
		want(t, c, pods, sign(old, nil), "not signed by")

		write(t, pods.JWKSFile, "{")
		time.Sleep(refreshAfter)
		want(t, c, pods, sign(next, nil), "")
		time.Sleep(keyLife)
		want(t, c, pods, sign(next, nil), "not a key set")

		write(t, pods.JWKSFile, published(next))
		time.Sleep(pause)
		want(t, c, pods, sign(next, nil), "")
	})
}

func TestReloadsShareKeysAndLeaveNoneBehind(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		key, c := newKey("a"), New()
		first := fileEntry(t, key)
		want(t, c, first, sign(key, nil), "")
		want(t, c, entry(t, "issuer: i, jwks_file: "+first.JWKSFile), sign(key, nil), "")
		shared := len(c.rings)
		time.Sleep(2 * keyLife)
		want(t, c, fileEntry(t, key), sign(key, nil), "")
		if shared != 1 || len(c.rings) != 1 {
			t.Errorf("%d sets of keys and then %d, want one", shared, len(c.rings))
		}
	})
}

func TestTokensCannotCauseAStormOfFetches(t *testing.T) {
	key, c := newKey("a"), New()
	var fetches atomic.Int64
	issuer := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fetches.Add(1)
		w.Write([]byte(published(key)))
	}))
	defer issuer.Close()
	pods := entry(t, "issuer: i, jwks_url: "+issuer.URL)
	want(t, c, pods, sign(key, object{"iss": "other"}), "another issuer")
	if fetches.Load() != 0 {
		t.Error("another issuer's token caused a fetch")
	}
	start := time.Now()
	var callers sync.WaitGroup
	for i := range 50 {
		callers.Go(func() {
			want(t, c, pods, sign(newKey(fmt.Sprint(i)), nil), "not signed by")
			want(t, c, pods, sign(key, nil), "")
		})
	}
	callers.Wait()
	if most := 1 + int64(time.Since(start)/pause); fetches.Load() > most {
		t.Errorf("%d fetches, want at most %d", fetches.Load(), most)
	}
}

func TestAFaultyIssuerAdmitsNobody(t *testing.T) {
	key := newKey("a")
	issuer := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fault, _, _ := strings.Cut(r.URL.Path[1:], "/")
		found := object{"issuer": "https://" + r.Host + "/" + fault, "jwks_uri": "https://" + r.Host + "/keys"}
		switch fault {
		case "keys":
			w.Write([]byte(published(key)))
			return
		case "down":
			w.WriteHeader(http.StatusServiceUnavailable)
		case "moved":
			http.Redirect(w, r, "/keys", http.StatusFound)
		case "renamed":
			found["issuer"] = "other"
		case "plain":
			found["jwks_uri"] = "http://localhost:1/keys"
		case "huge":
			found["padding"] = strings.Repeat("a", 1<<20)
		}
		w.Write(must(json.Marshal(found)))
	}))
	defer issuer.Close()
	ca := write(t, filepath.Join(t.TempDir(), "ca.pem"), string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: issuer.Certificate().Raw})))
	for fault, cause := range map[string]string{
		"none": "", "down": "did not give", "moved": "unreachable", "renamed": "another issuer", "plain": "https", "huge": "did not give",
	} {
		name := issuer.URL + "/" + fault
		want(t, New(), entry(t, "issuer: "+name+", ca_file: "+ca), sign(key, object{"iss": name}), cause)
	}
	want(t, New(), entry(t, "issuer: "+issuer.URL+"/none"), sign(key, object{"iss": issuer.URL + "/none"}), "untrusted")
}

func TestVaultsIdentityTokensAreFoundByDiscovery(t *testing.T) {
	vault := testenv.StartVault(t)
	vault.Write("identity/oidc/config", object{"issuer": vault.Address})
	vault.Write("sys/policy/tokens", object{"policy": `path "identity/oidc/token/*" { capabilities = ["read"] }`})
	vault.Write("sys/auth/userpass", object{"type": "userpass"})
	vault.Write("auth/userpass/users/agent", object{"password": "password", "policies": "tokens"})
	agent := must(vault.Client.Clone())
	agent.SetToken(must(agent.Logical().Write("auth/userpass/login/agent", object{"password": "password"})).Auth.ClientToken)
	pods := entry(t, "issuer: "+vault.Address+"/v1/identity/oidc")
	for _, c := range []struct{ algorithm, audience, scope, cause string }{
		{"RS256", "postern", "egress", ""}, {"ES256", "postern", "egress", ""},
		{"ES384", "other", "egress", "another audience"}, {"EdDSA", "postern", "read", "lacks"},
	} {
		vault.Write("identity/oidc/key/"+c.algorithm, object{"algorithm": c.algorithm, "allowed_client_ids": "*"})
		vault.Write("identity/oidc/role/"+c.algorithm, object{"key": c.algorithm, "client_id": c.audience, "template": fmt.Sprintf(`{"scope": %q}`, c.scope)})
		want(t, New(), pods, must(agent.Logical().Read("identity/oidc/token/" + c.algorithm)).Data["token"].(string), c.cause)
	}
}
