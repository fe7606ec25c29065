package rules

import (
	"cmp"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strings"
)

const placeholder = "${secret}"

// Credential says where a route's secret is kept and how it is sent. It holds no secret. Do not change one.
type Credential struct {
	Secret
	// Header, in canonical form, gets Prefix + secret + Suffix, or Basic authentication if BasicUser is set.
	Header         string
	Prefix, Suffix string
	BasicUser      string
	// SandboxEnv names the variables that a sandbox gets DummyKey in.
	SandboxEnv []string

	removeQuery   []string
	overPlainHTTP bool
}

type credentialConfig struct {
	secretConfig
	Header        headerName `yaml:"header,filled"`
	Value         *template  `yaml:"value,filled"`
	BasicUser     string     `yaml:"basic_user,filled"`
	RemoveQuery   []string   `yaml:"remove_query"`
	OverPlainHTTP bool       `yaml:"over_plain_http"`
	SandboxEnv    []variable `yaml:"sandbox_env"`
}

// shapedLike fills what c leaves out from a preset's credential, or from the route's other one.
// Where there is no shape, as on a preset's unkeyed paths, there is no credential.
func (c *credentialConfig) shapedLike(shape *credentialConfig) *credentialConfig {
	if c == nil || shape == nil {
		return nil
	}
	shaped := *c
	shaped.Header = cmp.Or(c.Header, shape.Header)
	if c.Value == nil && c.BasicUser == "" {
		shaped.Value, shaped.BasicUser = shape.Value, shape.BasicUser
	}
	shaped.RemoveQuery = slices.Concat(c.RemoveQuery, shape.RemoveQuery)
	shaped.SandboxEnv = slices.Concat(c.SandboxEnv, shape.SandboxEnv)
	return &shaped
}

func (c *credentialConfig) header() string {
	return http.CanonicalHeaderKey(cmp.Or(string(c.Header), "Authorization"))
}

func (c *credentialConfig) compile() (*Credential, error) {
	if c == nil {
		return nil, nil
	}
	secret, err := c.secretConfig.compile()
	switch {
	case err != nil:
		return nil, err
	case c.BasicUser != "" && c.Value != nil:
		return nil, c.Errorf("a credential takes either value or basic_user")
	case strings.Contains(c.BasicUser, ":") || strings.Contains(c.BasicUser, "${") || !isPrintableASCII(c.BasicUser):
		return nil, c.Errorf("basic_user %q: expected printable ASCII with no : and no ${", c.BasicUser)
	}
	value := cmp.Or(c.Value, &template{prefix: "Bearer "})
	return &Credential{
		Secret:        secret,
		Header:        c.header(),
		SandboxEnv:    texts(c.SandboxEnv),
		Prefix:        value.prefix,
		Suffix:        value.suffix,
		BasicUser:     c.BasicUser,
		removeQuery:   c.RemoveQuery,
		overPlainHTTP: c.OverPlainHTTP,
	}, nil
}

// withoutQueryKeys removes the query parameters by which a sandbox could bring its own key, and changes no other byte.
func (c *Credential) withoutQueryKeys(uri string) string {
	path, query, _ := strings.Cut(uri, "?")
	if len(c.removeQuery) == 0 || query == "" {
		return uri
	}
	kept := slices.DeleteFunc(strings.Split(query, "&"), func(parameter string) bool {
		// Some servers also split at a semicolon.
		return slices.ContainsFunc(strings.Split(parameter, ";"), c.isQueryKey)
	})
	if len(kept) == 0 {
		return path
	}
	return path + "?" + strings.Join(kept, "&")
}

func (c *Credential) isQueryKey(parameter string) bool {
	name, _, _ := strings.Cut(parameter, "=")
	if decoded, err := url.QueryUnescape(name); err == nil {
		name = decoded
	}
	return slices.ContainsFunc(c.removeQuery, func(key string) bool { return strings.EqualFold(key, name) })
}

// template is a header value around its one ${secret}.
type template struct{ prefix, suffix string }

func (t *template) UnmarshalText(text []byte) error {
	var found bool
	t.prefix, t.suffix, found = strings.Cut(string(text), placeholder)
	switch {
	case !found || strings.Contains(t.prefix, "${") || strings.Contains(t.suffix, "${"):
		return errors.New("expected exactly one ${secret} and no other ${")
	case !isPrintableASCII(string(text)):
		return errors.New("expected printable ASCII; look for curly quotes and no-break spaces")
	}
	return nil
}
