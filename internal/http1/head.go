package http1

import (
	"bytes"
	"net/http"
	"net/url"
	"strings"

	"golang.org/x/net/http/httpguts"
)

// rawHead is what net/http's parsers hide about a head that they accepted.
type rawHead struct {
	host             []byte
	connection       [][]byte // only collected if asked for
	hasHost          bool
	contentLength    bool
	transferEncoding bool
	cacheControl     bool
	folded           bool
}

func scanHead(head []byte, wantConnection bool) (raw rawHead) {
	_, fields, _ := bytes.Cut(head, []byte("\n"))
	for line := range bytes.Lines(fields) {
		name, value, _ := bytes.Cut(line, []byte(":"))
		switch {
		case line[0] == ' ' || line[0] == '\t':
			raw.folded = true
		case named(name, "Host"):
			raw.host, raw.hasHost = trimValue(value), true
		case named(name, "Content-Length"):
			raw.contentLength = true
		case named(name, "Transfer-Encoding"):
			raw.transferEncoding = true
		case named(name, "Cache-Control"):
			raw.cacheControl = true
		case wantConnection && named(name, "Connection"):
			raw.connection = append(raw.connection, trimValue(value))
		}
	}
	return raw
}

func named[T string | []byte](name T, want string) bool {
	return len(name) == len(want) && strings.EqualFold(string(name), want)
}

func trimValue(value []byte) []byte { return bytes.Trim(value, " \t\r\n") }

// ambiguous reports whether two readers could disagree on where the body ends.
func (raw *rawHead) ambiguous(protoMinor int) bool {
	return raw.transferEncoding && (raw.contentLength || protoMinor == 0)
}

// restore undoes the parsers' edits. They make up Cache-Control from Pragma,
// and drop a Connection header that says close, with the names it lists.
func (raw *rawHead) restore(h http.Header) {
	if !raw.cacheControl {
		delete(h, "Cache-Control")
	}
	if h["Connection"] == nil {
		for _, value := range raw.connection {
			h["Connection"] = append(h["Connection"], string(value))
		}
	}
}

// requestFault says what is wrong with a request that ReadRequest accepted, or "".
func requestFault(req *http.Request, raw *rawHead) string {
	switch {
	case req.ProtoMajor != 1:
		return "the HTTP version is not 1.0 or 1.1"
	case raw.folded:
		return "a header is folded over several lines"
	case !validFields(req.Header):
		return "a header has an invalid name or value"
	case raw.ambiguous(req.ProtoMinor):
		return "the request has Transfer-Encoding beside Content-Length, or on HTTP/1.0"
	case req.Header["Expect"] != nil && !expectsContinue(req.Header):
		return "the only expectation supported is 100-continue"
	default:
		return hostFault(req, raw)
	}
}

func hostFault(req *http.Request, raw *rawHead) string {
	// A tunnel goes where its target says. Clients omit Host there, or name the proxy.
	tunnel := req.Method == http.MethodConnect
	switch {
	case req.Host == "", !raw.hasHost && req.ProtoMinor > 0 && !tunnel:
		return "the Host header is missing"
	case !httpguts.ValidHostHeader(req.Host), !httpguts.ValidHostHeader(string(raw.host)):
		return "the Host header is invalid"
	case req.URL.Scheme != "" && raw.hasHost && !sameAuthority(req.URL, string(raw.host)):
		return "the Host header differs from the request's target"
	default:
		return ""
	}
}

func sameAuthority(target *url.URL, host string) bool {
	port := ":80"
	if target.Scheme == "https" {
		port = ":443"
	}
	return strings.EqualFold(strings.TrimSuffix(target.Host, port), strings.TrimSuffix(host, port))
}

func expectsContinue(h http.Header) bool {
	values := h["Expect"]
	return len(values) == 1 && named(values[0], "100-continue")
}

func validFields(h http.Header) bool {
	for name, values := range h {
		if !httpguts.ValidHeaderFieldName(name) {
			return false
		}
		for _, value := range values {
			if !httpguts.ValidHeaderFieldValue(value) {
				return false
			}
		}
	}
	return true
}
