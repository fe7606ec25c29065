package rules

import (
	"net/http"
	"strconv"
	"strings"

	"github.com/postern-proxy/postern/internal/refusal"
)

// isRead reports whether a call on the route changes nothing.
func (r *Route) isRead(m method) bool {
	return !r.writes && (IsReadMethod(string(m)) || m == http.MethodPost && r.postsRead)
}

// IsReadMethod reports whether a method is a read unless a preset knows better.
func IsReadMethod(m string) bool { return method(m).isFetch() || m == http.MethodOptions }

// credentialFor picks the identity that a caller's read or write goes out under. It is nil if there is none.
func (r *Route) credentialFor(caller Caller, read bool) (*Credential, error) {
	c := r.credential
	if !read && r.writeCredential != nil {
		c = r.writeCredential
	}
	if c == nil || !strings.Contains(c.Vault.Path, WorkspacePlaceholder) {
		return c, nil
	}
	if caller.sandbox.workspace == "" {
		return nil, &Refusal{
			Code: refusal.CredentialUnavailable, What: "the route's credential is per workspace, and this sandbox has none",
			Key: "sandboxes[].workspace", Cause: "the sandbox has no workspace",
		}
	}
	return c.In(caller.sandbox.workspace), nil
}

// In returns the credential with a workspace in place of the placeholder in its Vault path.
func (c *Credential) In(workspace Workspace) *Credential {
	own := *c
	own.Vault.Path = strings.ReplaceAll(c.Vault.Path, WorkspacePlaceholder, string(workspace))
	return &own
}

// IsRead reports whether the call is a GET, HEAD or OPTIONS, or a POST that a preset declares a read.
func (g *Grant) IsRead() bool { return g.route.isRead(g.call.method) }

// UserID returns the header that tells the origin who is calling, or "" if the
// route has none, and the text whose HMAC goes in it. A sandbox with no workspace is known by its name.
func (g *Grant) UserID() (header, subject string) {
	if g.route.userIDHeader == "" || g.byPass {
		return "", ""
	}
	s := g.call.caller.sandbox
	who := "workspace " + string(s.workspace)
	if s.workspace == "" {
		who = "sandbox " + strconv.Quote(string(s.name))
	}
	return g.route.userIDHeader, "v1 " + who + " route " + strconv.Quote(string(g.route.name))
}

// Displaces reports whether a header of the sandbox's gives way to one that Postern adds, or might add to another call.
// A redirect's target gets no user id, but may trust the header, so the sandbox cannot supply one there either.
func (g *Grant) Displaces(name string) bool {
	r := g.route
	return sameHeader(name, r.userIDHeader) || !g.byPass && (r.credential.displaces(name) || r.writeCredential.displaces(name))
}
