package rules

import (
	"cmp"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/postern-proxy/postern/internal/strictyaml"
)

// Approvals says how calls wait for people.
type Approvals struct {
	// Hold is how long a call waits before it is answered approval_required.
	Hold time.Duration
	// Webhook, if set, is told that a call is waiting, and WebhookKey signs what it is told.
	Webhook    *url.URL
	WebhookKey Secret
}

type approvalsConfig struct {
	strictyaml.Line
	Hold    duration `yaml:"hold"`
	Webhook *struct {
		URL serverURL    `yaml:"url"`
		Key secretConfig `yaml:"key"`
	} `yaml:"webhook,filled"`
}

func (c approvalsConfig) compile() (a Approvals, err error) {
	a.Hold = cmp.Or(time.Duration(c.Hold), 20*time.Second)
	if c.Webhook == nil {
		return a, nil
	}
	if c.Webhook.URL.url == nil || c.Webhook.Key.Line == 0 {
		return a, c.Errorf("a webhook needs both url and key")
	}
	a.Webhook = c.Webhook.URL.url
	a.WebhookKey, err = c.Webhook.Key.compileShared()
	return a, err
}

// Admin says how people reach the admin listener and sign in.
type Admin struct {
	// URL is where browsers find it. It is nil for a listener that is reached by its own loopback address.
	URL *url.URL
	// CertFile and KeyFile, or else ACME, turn TLS on.
	CertFile, KeyFile string
	ACME              *ACME
	OIDC              *OIDC
	// ControlKeys sign requests to the control API. Any of them is accepted, which lets them rotate.
	ControlKeys []Secret
}

// ACME gets the admin listener a certificate for its URL's host.
type ACME struct {
	// Directory is empty for Let's Encrypt.
	Directory string `yaml:"directory"`
	Email     string `yaml:"email"`
	// CAFile holds the roots that the directory's own certificate chains to.
	CAFile string `yaml:"ca_file,path"`
}

// OIDC is the identity provider that people sign in with.
type OIDC struct {
	Issuer, ClientID string
	// ClientSecret is zero for a public client.
	ClientSecret Secret
	CAFile       string
}

type adminConfig struct {
	strictyaml.Line
	URL         serverURL      `yaml:"url"`
	CertFile    string         `yaml:"cert_file,path"`
	KeyFile     string         `yaml:"key_file,path"`
	ACME        *ACME          `yaml:"acme,switch"`
	ControlKeys []secretConfig `yaml:"control_keys,filled"`
	OIDC        *struct {
		Issuer       serverURL     `yaml:"issuer"`
		ClientID     string        `yaml:"client_id"`
		ClientSecret *secretConfig `yaml:"client_secret,filled"`
		CAFile       string        `yaml:"ca_file,path"`
	} `yaml:"oidc,filled"`
}

func (c adminConfig) compile(listen Listen) (a Admin, err error) {
	a = Admin{URL: c.URL.url, CertFile: c.CertFile, KeyFile: c.KeyFile, ACME: c.ACME}
	for _, config := range c.ControlKeys {
		key, err := config.compileShared()
		if err != nil {
			return a, err
		}
		a.ControlKeys = append(a.ControlKeys, key)
	}
	secure := c.CertFile != "" || c.ACME != nil
	switch {
	case (c.CertFile == "") != (c.KeyFile == "") || c.CertFile != "" && c.ACME != nil:
		return a, c.Errorf("admin takes either cert_file and key_file, or acme")
	case listen.Admin.IsValid() && !listen.Admin.Addr().IsLoopback() && (!secure || a.URL == nil):
		return a, c.Errorf("listen.admin %q is not on loopback, so admin needs a url and TLS: cert_file and key_file, or acme", listen.Admin)
	case c.ACME != nil && a.URL == nil:
		return a, c.Errorf("admin's acme needs a url to get a certificate for")
	case a.URL != nil && (strings.Trim(a.URL.Path, "/") != "" || secure && a.URL.Scheme != "https"):
		return a, c.Errorf("admin url %q: expected https://HOST or https://HOST:PORT", a.URL)
	case c.OIDC == nil:
		return a, nil
	case c.OIDC.Issuer.url == nil || c.OIDC.ClientID == "":
		return a, c.Errorf("oidc needs both issuer and client_id")
	}
	a.OIDC = &OIDC{Issuer: c.OIDC.Issuer.url.String(), ClientID: c.OIDC.ClientID, CAFile: c.OIDC.CAFile}
	if c.OIDC.ClientSecret != nil {
		a.OIDC.ClientSecret, err = c.OIDC.ClientSecret.compileShared()
	}
	return a, err
}

// StateSource names a read tool that shows what another tool will change.
type StateSource struct {
	Tool string `yaml:"tool"`
	// Arguments maps the read tool's parameters to those of the tool that writes.
	// If it is empty, the read tool gets the arguments whose names it declares.
	Arguments map[string]string `yaml:"arguments"`
	// Proposed is the writing tool's parameter that holds the new content. If it
	// is empty, that is its one remaining string argument, should there be just one.
	Proposed string `yaml:"proposed"`
}

// UnmarshalText takes the tool's name alone.
func (s *StateSource) UnmarshalText(text []byte) error {
	if s.Tool = string(text); s.Tool == "" {
		return errors.New("expected a read tool's name")
	}
	return nil
}

// commonMethods are those of HTTP, WebDAV and caches.
var commonMethods = []method{
	"GET", "HEAD", "OPTIONS", "POST", "PUT", "PATCH", "DELETE", "QUERY",
	"PROPFIND", "PROPPATCH", "MKCOL", "COPY", "MOVE", "LOCK", "UNLOCK", "REPORT", "SEARCH", "PURGE",
}

// checkConfirm refuses a word such as true, ALL or PSOT. Taken for a method, it would let every write through unattended.
func (c routeConfig) checkConfirm() error {
	for _, m := range c.Confirm {
		switch {
		case m == webSocket:
			return c.Errorf("a WebSocket is not one exact call, so it cannot be confirmed: leave it out of methods")
		case !slices.Contains(commonMethods, m) && !slices.Contains(c.Methods, m):
			return c.Errorf("confirm %q: expected the methods that wait, such as [POST, PUT, PATCH, DELETE]; list an unusual one in methods too", m)
		}
	}
	return nil
}

// NeedsApproval reports whether the route's confirm lists the call's method.
func (g *Grant) NeedsApproval() bool { return !g.byPass && g.route.confirms(g.call.method) }

// DecideRead grants a GET of the URL that g is about to change, or returns nil if its caller could not make that call unattended.
func (p *Policy) DecideRead(g *Grant) *Grant {
	call := g.call
	call.method, call.header = http.MethodGet, nil
	read, err := p.Decide(call)
	if err != nil || read.NeedsApproval() || read.route.mcp != nil {
		return nil
	}
	return read
}

// confirms ignores case, as some origins do.
func (r *Route) confirms(m method) bool {
	return slices.ContainsFunc(r.confirm, func(listed method) bool {
		return strings.EqualFold(string(listed), string(m))
	})
}

// Approvers are the people who may approve the caller's calls. With none, that is the user who runs Postern.
func (c Caller) Approvers() []string { return c.sandbox.approvers }

// Workspace is the caller's, or "".
func (c Caller) Workspace() Workspace { return c.sandbox.workspace }

// Version is a digest of all in the config that decides a call. Comments, layout and settings such as listeners do not count.
func (p *Policy) Version() string { return p.version }
