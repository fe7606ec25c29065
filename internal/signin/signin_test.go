package signin

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"encoding/json"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"golang.org/x/oauth2"

	"github.com/postern-proxy/postern/internal/approval"
	"github.com/postern-proxy/postern/internal/testenv"
	"github.com/postern-proxy/postern/rules"
	"github.com/postern-proxy/postern/test/rig"
)

type object = map[string]any

// faulty is a provider that makes the mistakes that a real one will not.
type faulty struct {
	*Provider
	t      *testing.T
	logged strings.Builder

	mu                    sync.Mutex
	down                  bool
	signer                *ecdsa.PrivateKey
	document, token, info object
	challenge             string
}

func newKey(t *testing.T) *ecdsa.PrivateKey {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	rig.Check(t, err)
	return key
}

func newFaulty(t *testing.T) *faulty {
	f := &faulty{t: t, signer: newKey(t)}
	keys := jose.JSONWebKeySet{Keys: []jose.JSONWebKey{{Key: f.signer.Public()}}}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		f.mu.Lock()
		defer f.mu.Unlock()
		if f.down || r.URL.Path == "/token" && oauth2.S256ChallengeFromVerifier(r.FormValue("code_verifier")) != f.challenge {
			http.Error(w, "no", http.StatusServiceUnavailable)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(object{
			"/.well-known/openid-configuration": f.document, "/keys": keys, "/info": f.info,
			"/token": object{"access_token": "a", "id_token": f.sign()},
		}[r.URL.Path])
	}))
	t.Cleanup(server.Close)
	f.document = object{
		"issuer": server.URL, "authorization_endpoint": server.URL + "/authorize", "token_endpoint": server.URL + "/token",
		"jwks_uri": server.URL + "/keys", "userinfo_endpoint": server.URL + "/info", "id_token_signing_alg_values_supported": []string{"ES256"},
	}
	f.token = object{
		"iss": server.URL, "aud": "postern", "sub": "1", "exp": time.Now().Add(time.Hour).Unix(), "email": "Ops@example.com", "email_verified": true,
	}
	var err error
	f.Provider, err = New(rules.OIDC{Issuer: server.URL, ClientID: "postern"}, "https://admin.example.com/signin/callback",
		func(context.Context, rules.Secret) (string, error) { return "", nil })
	rig.Check(t, err)
	f.localUser, f.log = "me@example.com", &f.logged
	return f
}

func (f *faulty) sign() string {
	signer, _ := jose.NewSigner(jose.SigningKey{Algorithm: jose.ES256, Key: f.signer}, nil)
	payload, _ := json.Marshal(f.token)
	signed, _ := signer.Sign(payload)
	compact, _ := signed.CompactSerialize()
	return compact
}

// begin returns the callback that the browser would make.
func (f *faulty) begin() *http.Request {
	w := httptest.NewRecorder()
	rig.Check(f.t, f.Begin(w, httptest.NewRequest(http.MethodGet, "/signin", nil)))
	target, err := url.Parse(w.Header().Get("Location"))
	rig.Check(f.t, err)
	query := target.Query()
	f.token["nonce"], f.challenge = query.Get("nonce"), query.Get("code_challenge")
	callback := httptest.NewRequest(http.MethodGet, "/signin/callback?code=c&state="+query.Get("state"), nil)
	callback.AddCookie(w.Result().Cookies()[0])
	return callback
}

// want finishes a sign-in, which must fail with the complaint unless that is empty.
func (f *faulty) want(callback *http.Request, complaint string) {
	f.t.Helper()
	person, err := f.Finish(httptest.NewRecorder(), callback)
	if complaint == "" {
		rig.Check(f.t, err)
		rig.Equal(f.t, "person", person, approval.Person{Name: "ops@example.com"})
	} else if err == nil || !strings.Contains(err.Error()+f.logged.String(), complaint) || person != (approval.Person{}) {
		f.t.Errorf("got %+v and error %v, want %q", person, err, complaint)
	}
}

func TestOnlyASoundTokenForAVerifiedAddressSignsIn(t *testing.T) {
	info := func(subject string, verified bool) object {
		return object{"sub": subject, "email": "ops@example.com", "email_verified": verified}
	}
	for name, c := range map[string]struct {
		token, info object
		complaint   string
	}{
		"sound":                 {},
		"quoted truth":          {token: object{"email_verified": "true"}},
		"shared audience":       {token: object{"aud": []string{"postern", "other"}, "azp": "postern"}},
		"address in user info":  {token: object{"email": nil}, info: info("1", true)},
		"wrong issuer":          {token: object{"iss": "https://other.example.com"}, complaint: "different provider"},
		"wrong audience":        {token: object{"aud": "other"}, complaint: "audience"},
		"another party":         {token: object{"aud": []string{"postern", "other"}, "azp": "other"}, complaint: "another client"},
		"expired":               {token: object{"exp": time.Now().Add(-time.Minute).Unix()}, complaint: "expired"},
		"wrong nonce":           {token: object{"nonce": "other"}, complaint: "nonce"},
		"no nonce":              {token: object{"nonce": nil}, complaint: "nonce"},
		"unverified":            {token: object{"email_verified": false}, info: info("1", true), complaint: "not verified"},
		"unverified user info":  {token: object{"email_verified": nil}, info: info("1", false), complaint: "not verified"},
		"another's user info":   {token: object{"email": nil}, info: info("2", true), complaint: "someone else"},
		"a user name":           {token: object{"email": "root"}, complaint: "not a plain email"},
		"hidden character":      {token: object{"email": "ops\u200b@example.com"}, complaint: "not a plain email"},
		"the local user's name": {token: object{"email": "Me@example.com"}, complaint: "user who runs Postern"},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFaulty(t)
			callback := f.begin()
			maps.Copy(f.token, c.token)
			f.info = c.info
			f.want(callback, c.complaint)
		})
	}
}

func TestATokenSignedByAnotherKeyIsRefused(t *testing.T) {
	f := newFaulty(t)
	f.want(f.begin(), "")
	f.signer = newKey(t)
	f.want(f.begin(), "signature")
}

func TestACallbackCountsOnlyInTheBrowserThatBegan(t *testing.T) {
	f := newFaulty(t)
	other, own := f.begin(), f.begin()
	other.URL = own.URL
	f.want(other, "another browser")
	other.Header.Del("Cookie")
	f.want(other, "another browser")
	f.want(own, "")
}

func TestAVisitorIsNotToldWhereTheProviderIs(t *testing.T) {
	for _, endpoint := range []string{"token_endpoint", "jwks_uri", "userinfo_endpoint"} {
		f := newFaulty(t)
		closed := "http://" + testenv.ReserveAddress(t)
		f.document[endpoint], f.token["email"] = closed, nil
		_, err := f.Finish(httptest.NewRecorder(), f.begin())
		if err == nil || strings.Contains(err.Error(), "127.0.0.1") || !strings.Contains(f.logged.String(), closed) {
			t.Errorf("%s: got error %v and log %q", endpoint, err, f.logged.String())
		}
	}
}

func TestDiscoveryIsTriedAgainUntilItIsSound(t *testing.T) {
	f := newFaulty(t)
	refused := func(complaint string) {
		t.Helper()
		err := f.Begin(httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/signin", nil))
		if err == nil || strings.Contains(err.Error(), complaint) || !strings.Contains(f.logged.String(), complaint) {
			t.Errorf("got error %v and log %q, want %q in the log alone", err, f.logged.String(), complaint)
		}
	}
	f.down = true
	refused("503")
	sound := f.document["authorization_endpoint"]
	f.down, f.document["authorization_endpoint"] = false, "http://id.example.com/authorize"
	refused("expected an https URL")
	f.document["authorization_endpoint"] = sound
	f.want(f.begin(), "")
}
