package rules

import (
	"slices"
	"strings"

	"github.com/postern-proxy/postern/internal/refusal"
)

// resolveLocation finds where a Location leads from a call. It refuses the
// forms that curl, browsers and language libraries resolve in different ways.
func resolveLocation(from Call, location string) (Target, string, error) {
	location, _, _ = strings.Cut(location, "#")
	beforeQuery, query, _ := strings.Cut(location, "?")
	if strings.ContainsFunc(location, func(r rune) bool { return r < ' ' || r == 0x7f }) ||
		strings.Contains(beforeQuery, `\`) || strings.Contains(query, " ") || startsBlank(location) {
		return Target{}, "", errAmbiguous()
	}
	if strings.HasPrefix(location, "//") {
		location = from.target.scheme() + ":" + location
	} else if first, _, _ := strings.Cut(beforeQuery, "/"); !strings.Contains(first, ":") {
		return resolveDots(from.target, joinRelative(from, location))
	}
	tls, authority, uri, ok := splitURL(location)
	target, err := ParseTarget(authority, tls)
	if !ok || err != nil {
		return Target{}, "", errAmbiguous()
	}
	return resolveDots(target, uri)
}

// resolveDots refuses the spellings of dot segments that some clients resolve and others keep.
func resolveDots(target Target, uri string) (Target, string, error) {
	path, _, _ := strings.Cut(uri, "?")
	for segment := range strings.SplitSeq(path, "/") {
		if segment != "." && segment != ".." && hasDotSegment("/"+segment) {
			return Target{}, "", errAmbiguous()
		}
	}
	return target, removeDotSegments(uri), nil
}

// startsBlank finds white space, in Unicode's wide sense, that some clients trim before they look for a scheme or host.
func startsBlank(location string) bool {
	return location != "" && (location[0] == ' ' || location[0] > '~' && strings.Contains(location, "//"))
}

func errAmbiguous() error {
	return &Refusal{Code: refusal.RedirectNotAllowed, What: "the origin redirected to a Location that is not a plain http or https URL"}
}

func (t Target) scheme() string {
	if t.TLS {
		return "https"
	}
	return "http"
}

func joinRelative(from Call, reference string) string {
	switch path := from.path(); {
	case reference == "":
		return from.uri
	case reference[0] == '/':
		return reference
	case reference[0] == '?':
		return path + reference
	default:
		return path[:strings.LastIndexByte(path, '/')+1] + reference
	}
}

// removeDotSegments does what a client does before it follows a redirect (RFC 3986, section 5.2.4).
func removeDotSegments(uri string) string {
	path, _, _ := strings.Cut(uri, "?")
	segments := strings.Split(path, "/")[1:]
	var kept []string
	for i, segment := range segments {
		if segment == ".." && len(kept) > 0 {
			kept = kept[:len(kept)-1]
		}
		if !slices.Contains([]string{".", ".."}, segment) {
			kept = append(kept, segment)
		} else if i == len(segments)-1 {
			kept = append(kept, "")
		}
	}
	return "/" + strings.Join(kept, "/") + uri[len(path):]
}
