package proxy

import (
	"context"
	"io"
	"maps"
	"net/http"
	"strings"
	"unicode/utf8"

	"github.com/postern-proxy/postern/internal/approval"
	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/internal/toolgate"
	"github.com/postern-proxy/postern/rules"
)

const maxPreview = 1 << 20

// targetState is what a GET shows of the resource that a confirmed call will change. It is zero where the origin has no ETags.
type targetState struct {
	digest approval.Digest
	tag    string
	text   *string // nil if it is too long, or not text
}

// strongTag reports whether the origin can check the tag itself, in the same step as the write.
func (s targetState) strongTag() bool { return strings.HasPrefix(s.tag, `"`) }

// stateGrant is nil for a call that has no one resource to change, or whose sandbox may not read it.
func (c *call) stateGrant() *rules.Grant {
	if m := c.r.Method; m != http.MethodPut && m != http.MethodPatch && m != http.MethodDelete {
		return nil
	}
	return c.policy.DecideRead(c.grant)
}

func (c *call) readState(ctx context.Context, header http.Header) (targetState, error) {
	return c.proxy.fetchState(ctx, c.stateGrant(), header)
}

func (p *Proxy) fetchState(ctx context.Context, grant *rules.Grant, header http.Header) (state targetState, err error) {
	if grant == nil {
		return state, nil
	}
	header = header.Clone()
	maps.DeleteFunc(header, func(name string, _ []string) bool {
		return strings.HasPrefix(name, "Content-") || strings.HasPrefix(name, "If-") || name == "Range" || name == "Accept-Encoding"
	})
	origin := gateOrigin{proxy: p, protoMajor: 1}
	response, err := origin.sendAs(ctx, grant, toolgate.Request{Method: http.MethodGet, Header: header})
	if code := refusal.CodeOf(err); code == refusal.ResponseTooLarge || code == refusal.RedirectNotAllowed {
		return state, nil
	} else if err != nil {
		return state, err
	}
	defer response.Body.Close()
	switch tag := response.Header.Get("Etag"); {
	case response.StatusCode == http.StatusNotFound || response.StatusCode == http.StatusGone:
		return targetState{digest: approval.DigestOf(nil), text: new("")}, nil
	case response.StatusCode != http.StatusOK || tag == "":
		return state, nil
	default:
		state = targetState{digest: approval.DigestOf([]byte(tag)), tag: tag}
	}
	if body, err := io.ReadAll(io.LimitReader(response.Body, maxPreview+1)); err == nil && len(body) <= maxPreview && utf8.Valid(body) {
		state.text = new(string(body))
	}
	return state, nil
}

// checkGuard reads the answer to an If-Match that Postern added.
func (c *call) checkGuard(response *http.Response) error {
	if c.guarded && response.StatusCode == http.StatusPreconditionFailed {
		return approval.ErrTargetChanged
	}
	return nil
}
