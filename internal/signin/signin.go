// Package signin finds out who a person is from an OpenID Connect provider.
//
// It keeps nothing about a sign-in in progress. The browser holds a random
// seed in a cookie, and the state, nonce and PKCE verifier all derive from it.
package signin

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/user"
	"strings"
	"sync/atomic"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"golang.org/x/oauth2"
	"golang.org/x/sync/singleflight"
	"golang.org/x/time/rate"

	"github.com/postern-proxy/postern/internal/approval"
	"github.com/postern-proxy/postern/internal/ownclient"
	"github.com/postern-proxy/postern/internal/paced"
	"github.com/postern-proxy/postern/rules"
)

// Provider runs the authorization code flow. It is safe for concurrent use.
type Provider struct {
	config      rules.OIDC
	redirectURL string
	secret      *paced.Reads[string] // any visitor can bring a callback
	client      *http.Client
	localUser   string
	log         io.Writer
	logging     rate.Sometimes // any visitor can cause a fault

	discovering singleflight.Group
	discovered  atomic.Pointer[oidc.Provider]
}

// New contacts nothing. The client secret is read through secret at each sign-in.
func New(config rules.OIDC, redirectURL string, secret func(context.Context, rules.Secret) (string, error)) (*Provider, error) {
	if err := ownclient.CheckSecure(config.Issuer); err != nil {
		return nil, fmt.Errorf("admin.oidc.issuer: %w", err)
	}
	client, err := ownclient.New(config.CAFile)
	if err != nil {
		return nil, fmt.Errorf("admin.oidc.ca_file: %w", err)
	}
	p := &Provider{config: config, redirectURL: redirectURL, client: client, log: os.Stderr}
	p.secret = paced.New(func(ctx context.Context) (string, error) { return secret(ctx, config.ClientSecret) })
	p.logging.First, p.logging.Interval = 10, 10*time.Second
	if me, err := user.Current(); err == nil {
		p.localUser = me.Username
	}
	return p, nil
}

// Begin sends the browser to the provider. After an error it has written nothing.
func (p *Provider) Begin(w http.ResponseWriter, r *http.Request) error {
	remote, err := p.discover()
	if err != nil {
		return err
	}
	a := newAttempt()
	http.SetCookie(w, p.cookie(a, attemptSeconds))
	target := p.flow(remote).AuthCodeURL(a.state(), oidc.Nonce(a.nonce()), oauth2.S256ChallengeOption(a.verifier()))
	http.Redirect(w, r, target, http.StatusSeeOther)
	return nil
}

// Finish takes the provider's callback. Of the response, it sets only a cookie.
func (p *Provider) Finish(w http.ResponseWriter, r *http.Request) (approval.Person, error) {
	a, err := p.resume(r)
	if err != nil {
		return approval.Person{}, err
	}
	http.SetCookie(w, p.cookie("", -1))
	query := r.URL.Query()
	if query.Has("error") || query.Get("code") == "" {
		return approval.Person{}, fmt.Errorf("the identity provider refused the sign-in: %.60q", query.Get("error"))
	}
	remote, err := p.discover()
	if err != nil {
		return approval.Person{}, err
	}
	ctx := oidc.ClientContext(r.Context(), p.client)
	token, err := p.exchange(ctx, remote, query.Get("code"), a)
	if err != nil {
		return approval.Person{}, err
	}
	return p.identify(ctx, remote, token, a)
}

// fault tells the visitor, who could be anyone, what failed. Only the operator learns why, as that holds the provider's address and reply.
func (p *Provider) fault(what string, cause error) error {
	p.logging.Do(func() { _, _ = fmt.Fprintf(p.log, "postern: warning: sign-in: %s: %+.300q\n", what, cause) })
	return errors.New(what + "; Postern's standard error says why")
}

// discover keeps a success for good. Visitors who come at once share one request.
func (p *Provider) discover() (*oidc.Provider, error) {
	_, err, _ := p.discovering.Do("", func() (any, error) {
		if p.discovered.Load() != nil {
			return nil, nil
		}
		remote, err := oidc.NewProvider(oidc.ClientContext(context.Background(), p.client), p.config.Issuer)
		if err == nil {
			err = checkEndpoints(remote)
		}
		if err != nil {
			return nil, p.fault("the identity provider is not available", err)
		}
		p.discovered.Store(remote)
		return nil, nil
	})
	return p.discovered.Load(), err
}

func checkEndpoints(remote *oidc.Provider) error {
	var document struct {
		Keys string `json:"jwks_uri"`
	}
	err := remote.Claims(&document)
	for _, endpoint := range []string{remote.Endpoint().AuthURL, remote.Endpoint().TokenURL, document.Keys} {
		err = errors.Join(err, ownclient.CheckSecure(endpoint))
	}
	return err
}

func (p *Provider) flow(remote *oidc.Provider) *oauth2.Config {
	return &oauth2.Config{
		ClientID: p.config.ClientID, Endpoint: remote.Endpoint(), RedirectURL: p.redirectURL, Scopes: []string{oidc.ScopeOpenID, "email"},
	}
}

func (p *Provider) exchange(ctx context.Context, remote *oidc.Provider, code string, a attempt) (token *oauth2.Token, err error) {
	flow := p.flow(remote)
	if p.config.ClientSecret == (rules.Secret{}) {
		flow.Endpoint.AuthStyle = oauth2.AuthStyleInParams
	} else if flow.ClientSecret, err = p.secret.Do(ctx); err != nil {
		return nil, errors.New("admin.oidc.client_secret could not be read")
	}
	token, err = flow.Exchange(ctx, code, oauth2.VerifierOption(a.verifier()))
	if refused, ok := errors.AsType[*oauth2.RetrieveError](err); ok {
		// The rest of the answer could repeat the client secret.
		return nil, p.fault("the identity provider refused the code", fmt.Errorf("%d %.60s", refused.Response.StatusCode, refused.ErrorCode))
	}
	if err != nil {
		return nil, p.fault("the identity provider gave no token", err)
	}
	return token, nil
}

func (p *Provider) overTLS() bool { return strings.HasPrefix(p.redirectURL, "https:") }
