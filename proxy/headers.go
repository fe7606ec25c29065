package proxy

import (
	"net/http"
	"net/textproto"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/rules"
)

// prepareRequestHeader turns the sandbox's header into the origin's. The
// credential goes in last, so that nothing the sandbox sent can remove it.
func (c *call) prepareRequestHeader(h http.Header) {
	c.removeOwnHeaders(h)
	if c.grant.IsWebSocket() {
		setUpgrade(h)
	}
	if header, _ := c.grant.UserID(); header != "" {
		h[header] = []string{c.userID}
	}
	if c.credential != nil {
		offerReadableEncodings(h)
		c.credential.Attach(h)
	}
}

// removeOwnHeaders removes what belongs to the sandbox's connection, and what Postern sets in its place.
func (c *call) removeOwnHeaders(h http.Header) {
	wantsTrailers := httpguts.HeaderValuesContainsToken(h["Te"], "trailers")
	removeConnectionOptions(h)
	for name := range h {
		if name == "Host" || rules.IsHopByHop(name) || c.grant.Displaces(name) {
			delete(h, name)
		}
	}
	if wantsTrailers {
		h["Te"] = []string{"trailers"}
	}
}

func setUpgrade(h http.Header) {
	h["Connection"], h["Upgrade"] = []string{"Upgrade"}, []string{"websocket"}
}

// removeConnectionOptions removes the headers that Connection names.
func removeConnectionOptions(h http.Header) {
	for _, value := range h["Connection"] {
		if value == "keep-alive" {
			continue // always removed, and by far the most common
		}
		for option := range strings.SplitSeq(value, ",") {
			h.Del(textproto.TrimString(option))
		}
	}
}

func (c *call) maskHeader(h http.Header) {
	if c.credential != nil {
		c.credential.MaskHeader(h)
	}
}

// copyResponseHeader copies what the sandbox may see of a masked head or trailer, putting prefix before each name.
func (c *call) copyResponseHeader(to, from http.Header, prefix string) {
	removeConnectionOptions(from)
	for name, values := range from {
		switch {
		case rules.IsHopByHop(name):
		case name == refusal.Header: // an origin must not speak as Postern
		case name == "Alt-Svc": // it would send clients to ports and protocols that are closed
		case c.credential != nil && (name == "Set-Cookie" || name == "Set-Cookie2"): // a session is a credential too
		default:
			to[prefix+name] = values
		}
	}
}
