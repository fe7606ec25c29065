// Package learn proposes routes from Postern's call log.
//
// A sandbox chooses the hosts and methods in that log, and anyone may have
// edited it since. So a value is used only once it has parsed as what it claims to be.
package learn

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"regexp"
	"slices"

	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/rules"
)

const (
	logVersion   = 1
	maxLine      = 64 << 10
	maxSubjects  = 4096
	maxRouteName = 300
	maxListed    = 32 // methods, or redirect targets, of one subject
)

// line is the part of a log line that matters here.
type line struct {
	V                          int
	Event, Route, Host, Method string
	Port                       uint16
	Status                     int
	Refusal                    refusal.Code
	Key                        string `json:"config_key"`
	RedirectTo                 string `json:"redirect_to"`
	RequestBytes               int64  `json:"request_bytes"`
	ResponseBytes              int64  `json:"response_bytes"`
	Microseconds               int64  `json:"duration_us"`
}

// usage is what the calls to one host, or on one route, needed.
type usage struct {
	methods, redirects []string
	demands            [len(limits)]demand
	refusals           refusals
}

// refusals are those that a person must decide about.
type refusals struct{ private, forbiddenAddress, restricted bool }

// Log sums up log lines. The zero value is ready to use.
type Log struct {
	hosts  map[rules.Target]*usage // that had no route; port 0 is a DNS query
	routes map[string]*usage       // by name

	understood, skipped int
	overflowed          bool
}

// Read adds a stream's lines, and skips those that are not Postern's JSON.
func (l *Log) Read(r io.Reader) error {
	in := bufio.NewReaderSize(r, maxLine)
	for {
		text, err := in.ReadSlice('\n')
		if errors.Is(err, bufio.ErrBufferFull) {
			l.skipped++
			for errors.Is(err, bufio.ErrBufferFull) {
				_, err = in.ReadSlice('\n')
			}
		} else if len(bytes.TrimSpace(text)) > 0 {
			l.readLine(text)
		}
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
	}
}

func (l *Log) readLine(text []byte) {
	var entry line
	// What comes before the brace is a byte order mark, or a log collector's prefix.
	start := bytes.IndexByte(text, '{')
	if start < 0 || json.Unmarshal(text[start:], &entry) != nil || entry.V != logVersion || entry.Event == "" {
		l.skipped++
		return
	}
	l.understood++
	if u := l.subject(&entry); u != nil {
		l.record(u, &entry)
	}
}

// subject returns the usage that a line adds to, or nil.
func (l *Log) subject(entry *line) *usage {
	if len(entry.Route) > maxRouteName {
		return nil
	}
	if entry.Route != "" && entry.Route != rules.Observed {
		return find(l, &l.routes, entry.Route)
	}
	unrouted := []refusal.Code{refusal.HostNotAllowed, refusal.PlainHTTPNotAllowed, refusal.RequestNotAllowed}
	host, err := rules.ParseHost(entry.Host)
	if err != nil || entry.Route == "" && !slices.Contains(unrouted, entry.Refusal) {
		return nil
	}
	return find(l, &l.hosts, rules.Target{Host: host, Port: entry.Port, TLS: entry.Refusal != refusal.PlainHTTPNotAllowed})
}

func find[K comparable](l *Log, table *map[K]*usage, key K) *usage {
	if *table == nil {
		*table = map[K]*usage{}
	}
	if (*table)[key] == nil {
		if len(*table) == maxSubjects {
			l.overflowed = true
			return nil
		}
		(*table)[key] = new(usage)
	}
	return (*table)[key]
}

func (l *Log) record(u *usage, entry *line) {
	switch entry.Refusal {
	case refusal.RequestNotAllowed:
		u.refusals.restricted = true
		return
	case refusal.AddressNotPublic:
		if entry.Key == "routes[].addresses" {
			u.refusals.private = true
		} else {
			u.refusals.forbiddenAddress = true
		}
	case refusal.RedirectNotAllowed:
		if to, err := rules.ParseTarget(entry.RedirectTo, true); err == nil {
			l.insert(&u.redirects, to.Authority())
		}
	}
	if method, ok := entry.method(); ok {
		l.insert(&u.methods, method)
	}
	u.measure(entry)
}

func (u *usage) measure(entry *line) {
	for i, limit := range limits {
		seen, unknown := limit.read(entry)
		u.demands[i] = demand{max(u.demands[i].seen, min(seen, limit.ceiling)), u.demands[i].unknown || unknown}
	}
}

// insert keeps a list sorted and free of repeats.
func (l *Log) insert(list *[]string, value string) {
	switch at, found := slices.BinarySearch(*list, value); {
	case found:
	case len(*list) == maxListed:
		l.overflowed = true
	default:
		*list = slices.Insert(*list, at, value)
	}
}

var methodName = regexp.MustCompile(`^[A-Z][A-Z-]{0,15}$`)

// method returns the call's method as a route lists it. OTHER is the log's word for an unprintable one.
func (entry *line) method() (string, bool) {
	if entry.Status == http.StatusSwitchingProtocols {
		return "WEBSOCKET", true
	}
	unlistable := []string{"OTHER", http.MethodConnect, http.MethodTrace, "TRACK"}
	return entry.Method, methodName.MatchString(entry.Method) && !slices.Contains(unlistable, entry.Method)
}
