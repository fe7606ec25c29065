package rules

import (
	"cmp"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/postern-proxy/postern/internal/strictyaml"
)

const placeholder = "${secret}"

// Credential says where a route's secret is kept and how it is sent. It holds no secret. Do not change one.
type Credential struct {
	// Header, in canonical form, gets Prefix + secret + Suffix, or Basic authentication if BasicUser is set.
	Header         string
	Prefix, Suffix string
	BasicUser      string
	// One of File, Vault and Env is set. Env, a variable of Postern's own process, comes from a Job and never from a config.
	File  string
	Vault VaultRef
	Env   string
	// SandboxEnv names the variables that a sandbox gets DummyKey in.
	SandboxEnv []string

	removeQuery   []string
	overPlainHTTP bool
}

// Source says where the secret is kept, for an operator to read.
func (c *Credential) Source() string {
	if c.File != "" {
		return "the file " + c.File
	}
	if c.Env != "" {
		return "the variable " + c.Env
	}
	return "the field " + c.Vault.Field + " of " + c.Vault.Path + " in Vault"
}

// VaultRef is one field of a secret, with Path as `vault kv get` takes it.
type VaultRef struct{ Path, Field string }

type credentialConfig struct {
	strictyaml.Line
	Header    headerName `yaml:"header,filled"`
	Value     *template  `yaml:"value,filled"`
	BasicUser string     `yaml:"basic_user,filled"`
	File      string     `yaml:"file,path"`
	Vault     *struct {
		Path  vaultPath `yaml:"path"`
		Field string    `yaml:"field"`
	} `yaml:"vault,filled"`
	RemoveQuery   []string   `yaml:"remove_query"`
	OverPlainHTTP bool       `yaml:"over_plain_http"`
	SandboxEnv    []variable `yaml:"sandbox_env"`

	env variable
}

// shapedLike fills what c leaves out from a preset's credential. Where the preset has none, there is none.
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
	switch {
	case c.env == "" && (c.File == "") == (c.Vault == nil):
		return nil, c.Errorf("a credential needs either file or vault")
	case c.Vault != nil && (c.Vault.Path == "" || c.Vault.Field == ""):
		return nil, c.Errorf("a credential's vault needs both path and field")
	case c.BasicUser != "" && c.Value != nil:
		return nil, c.Errorf("a credential takes either value or basic_user")
	case strings.Contains(c.BasicUser, ":") || strings.Contains(c.BasicUser, "${") || !isPrintableASCII(c.BasicUser):
		return nil, c.Errorf("basic_user %q: expected printable ASCII with no : and no ${", c.BasicUser)
	}
	value := cmp.Or(c.Value, &template{prefix: "Bearer "})
	credential := &Credential{
		Header:        c.header(),
		Env:           string(c.env),
		SandboxEnv:    texts(c.SandboxEnv),
		Prefix:        value.prefix,
		Suffix:        value.suffix,
		BasicUser:     c.BasicUser,
		File:          c.File,
		removeQuery:   c.RemoveQuery,
		overPlainHTTP: c.OverPlainHTTP,
	}
	if c.Vault != nil {
		credential.Vault = VaultRef{string(c.Vault.Path), c.Vault.Field}
	}
	return credential, nil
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

// vaultPath is a path that Vault's client cannot resolve to another.
type vaultPath string

func (p *vaultPath) UnmarshalText(text []byte) error {
	path := strings.Trim(string(text), "/")
	for segment := range strings.SplitSeq(path, "/") {
		if strings.Trim(segment, ".") == "" || strings.ContainsAny(segment, `?#%\${}*`) || !isPrintableASCII(segment) {
			return errors.New(`expected a path such as secret/agents/example, with no empty or dot segment and none of ?#%\${}*`)
		}
	}
	*p = vaultPath(path)
	return nil
}
