// Package admin serves the page on which people approve calls.
//
// A session is a bearer token that the page's script keeps, and not a cookie:
// browsers send a cookie to every port of its host, so any other server on
// 127.0.0.1 would get it. Nothing is ambient, so another site has nothing to ride on.
package admin

import (
	"embed"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/postern-proxy/postern/internal/approval"
	"github.com/postern-proxy/postern/internal/visible"
)

const (
	linkLifetime    = 2 * time.Minute
	sessionLifetime = 8 * time.Hour

	contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
		"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
)

//go:embed assets
var assets embed.FS

// SignIn proves who a person is by sending their browser elsewhere and back.
type SignIn interface {
	// Begin answers GET /signin, unless it fails.
	Begin(w http.ResponseWriter, r *http.Request) error
	// Finish checks GET /signin/callback, and leaves the answer to its caller.
	Finish(w http.ResponseWriter, r *http.Request) (approval.Person, error)
}

// Options configure a Server.
type Options struct {
	Desk *approval.Desk
	// Origin is where browsers find the page. A request for any other host is refused.
	Origin *url.URL
	// Recent and SignIn are optional.
	Recent *Recent
	SignIn SignIn
}

// Server is the page and its API. It uses no path under /v1/.
type Server struct {
	opts            Options
	links, sessions tokens
	handler         http.Handler
}

// New returns a Server that nobody is signed in to.
func New(opts Options) *Server {
	s := &Server{opts: opts, links: tokens{lifetime: linkLifetime}, sessions: tokens{lifetime: sessionLifetime}}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /{$}", func(w http.ResponseWriter, r *http.Request) { http.ServeFileFS(w, r, assets, "assets/page.html") })
	mux.Handle("GET /assets/{file}", http.FileServerFS(assets))
	if opts.SignIn != nil {
		mux.HandleFunc("GET /signin", s.beginSignIn)
		mux.HandleFunc("GET /signin/callback", s.finishSignIn)
	}
	s.routeAPI(mux)
	s.handler = http.NewCrossOriginProtection().Handler(mux)
	return s
}

// Link returns a URL that signs p in, once and soon. Its token is in the
// fragment, which no request, log or Referer carries, and is spent only when a button is pressed.
func (s *Server) Link(p approval.Person) string {
	return s.opts.Origin.Scheme + "://" + s.opts.Origin.Host + "/#link=" + s.links.issue(p)
}

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	h := w.Header()
	h.Set("Content-Security-Policy", contentPolicy)
	h.Set("X-Frame-Options", "DENY")
	h.Set("X-Content-Type-Options", "nosniff")
	h.Set("Referrer-Policy", "no-referrer")
	h.Set("Cross-Origin-Opener-Policy", "same-origin")
	h.Set("Cross-Origin-Resource-Policy", "same-origin")
	h.Set("Cache-Control", "no-store")
	if s.authority(r.Host) != s.authority(s.opts.Origin.Host) {
		http.Error(w, "This is not the approval page's host name. Run `postern approvals open`, or see admin.url.", http.StatusMisdirectedRequest)
		return
	}
	s.handler.ServeHTTP(w, r)
}

// authority writes a host and port as a browser does.
func (s *Server) authority(host string) string {
	usual := ":80"
	if s.opts.Origin.Scheme == "https" {
		usual = ":443"
	}
	return strings.TrimSuffix(strings.ToLower(host), usual)
}

func (s *Server) beginSignIn(w http.ResponseWriter, r *http.Request) {
	if err := s.opts.SignIn.Begin(w, r); err != nil {
		http.Error(w, "Sign-in could not start: "+visible.Text(err.Error()), http.StatusBadGateway)
	}
}

func (s *Server) finishSignIn(w http.ResponseWriter, r *http.Request) {
	person, err := s.opts.SignIn.Finish(w, r)
	if err != nil {
		http.Error(w, "You are not signed in: "+visible.Text(err.Error()), http.StatusForbidden)
		return
	}
	w.Header().Set("Location", s.Link(person))
	w.WriteHeader(http.StatusSeeOther)
}
