package rules

import (
	"cmp"
	"errors"
	"regexp"
	"strings"

	"github.com/postern-proxy/postern/internal/strictyaml"
)

// WorkspacePlaceholder is the segment of a Vault path that stands for the caller's workspace.
const WorkspacePlaceholder = "{workspace}"

// VaultSettings say how Vault is reached. Empty fields default to Vault's own environment variables.
type VaultSettings struct {
	Address   string `yaml:"address"`
	Namespace string `yaml:"namespace"`
	CAFile    string `yaml:"ca_file,path"`
	// CertFile and KeyFile are Postern's client certificate, for a Vault that demands one.
	CertFile   string    `yaml:"cert_file,path"`
	KeyFile    string    `yaml:"key_file,path"`
	ServerName string    `yaml:"server_name"`
	Auth       VaultAuth `yaml:"auth"`
}

// VaultAuth says how Postern logs in to Vault. At most one field is set.
type VaultAuth struct {
	TokenFile  string        `yaml:"token_file,path"`
	AppRole    *AppRoleLogin `yaml:"approle,filled"`
	Kubernetes *JWTLogin     `yaml:"kubernetes,filled"`
	JWT        *JWTLogin     `yaml:"jwt,filled"`
}

// AppRoleLogin has either RoleID or RoleIDFile.
type AppRoleLogin struct {
	Mount        VaultMount `yaml:"mount"`
	RoleID       string     `yaml:"role_id"`
	RoleIDFile   string     `yaml:"role_id_file,path"`
	SecretIDFile string     `yaml:"secret_id_file,path"`
}

// JWTLogin is a login with a signed token from a file.
type JWTLogin struct {
	Mount     VaultMount `yaml:"mount"`
	Role      string     `yaml:"role"`
	TokenFile string     `yaml:"token_file,path"`
}

type vaultConfig struct {
	strictyaml.Line
	VaultSettings
}

func (c vaultConfig) compile() (VaultSettings, error) {
	if c.Address != "" {
		if err := new(serverURL).UnmarshalText([]byte(c.Address)); err != nil {
			return VaultSettings{}, c.Errorf("vault address %q: %w", c.Address, err)
		}
	}
	if (c.CertFile == "") != (c.KeyFile == "") {
		return VaultSettings{}, c.Errorf("vault needs both cert_file and key_file, or neither")
	}
	if err := c.Auth.complete(); err != nil {
		return VaultSettings{}, c.Errorf("vault auth: %w", err)
	}
	return c.VaultSettings, nil
}

// complete checks the login and fills in its defaults.
func (a VaultAuth) complete() error {
	if count(a.TokenFile != "", a.AppRole != nil, a.Kubernetes != nil, a.JWT != nil) > 1 {
		return errors.New("choose one of token_file, approle, kubernetes and jwt")
	}
	if l := a.AppRole; l != nil {
		if l.Mount = cmp.Or(l.Mount, "approle"); (l.RoleID == "") == (l.RoleIDFile == "") || l.SecretIDFile == "" {
			return errors.New("approle needs secret_id_file, and either role_id or role_id_file")
		}
	}
	if l := a.Kubernetes; l != nil {
		l.TokenFile = cmp.Or(l.TokenFile, "/var/run/secrets/kubernetes.io/serviceaccount/token")
		if l.Mount = cmp.Or(l.Mount, "kubernetes"); l.Role == "" {
			return errors.New("kubernetes needs a role")
		}
	}
	if l := a.JWT; l != nil {
		if l.Mount = cmp.Or(l.Mount, "jwt"); l.Role == "" || l.TokenFile == "" {
			return errors.New("jwt needs both role and token_file")
		}
	}
	return nil
}

func (a VaultAuth) files() []string {
	files := []string{a.TokenFile}
	if a.AppRole != nil {
		files = append(files, a.AppRole.RoleIDFile, a.AppRole.SecretIDFile)
	}
	if login := cmp.Or(a.Kubernetes, a.JWT); login != nil {
		files = append(files, login.TokenFile)
	}
	return files
}

func count(conditions ...bool) (n int) {
	for _, holds := range conditions {
		if holds {
			n++
		}
	}
	return n
}

// VaultRef is one field of a secret, with Path as `vault kv get` or `vault read` takes it.
type VaultRef struct{ Path, Field string }

// vaultPath is a path that Vault's client cannot resolve to another.
type vaultPath string

func (p *vaultPath) UnmarshalText(text []byte) error {
	path := strings.Trim(string(text), "/")
	for i, segment := range strings.Split(path, "/") {
		switch {
		case segment == WorkspacePlaceholder && i > 0:
		case strings.Contains(segment, WorkspacePlaceholder):
			// As part of a segment, one workspace's name could end in another path's suffix.
			return errors.New("{workspace} must be a whole segment, after the mount")
		case strings.Trim(segment, ".") == "" || strings.ContainsAny(segment, `?#%\${}*"`) || segment == "+" || !isPrintableASCII(segment):
			return errors.New(`expected a path such as secret/agents/example, with no empty or dot segment and none of ?#%\${}*"`)
		}
	}
	*p = vaultPath(path)
	return nil
}

// VaultMount is where an engine or a login method is mounted, without "auth/".
type VaultMount string

// UnmarshalText checks the mount as any other path.
func (m *VaultMount) UnmarshalText(text []byte) error {
	var path vaultPath
	if err := path.UnmarshalText(text); err != nil {
		return err
	}
	if strings.Contains(string(path), WorkspacePlaceholder) {
		return errors.New("a mount has no {workspace}")
	}
	*m = VaultMount(strings.TrimPrefix(string(path), "auth/"))
	return nil
}

// Workspace selects a sandbox's secrets. It is always one plain segment of a
// Vault path, in lower case because some engines fold case.
type Workspace string

var workspaceForm = regexp.MustCompile(`^[a-z0-9]([a-z0-9._-]{0,126}[a-z0-9])?$`)

// UnmarshalText refuses anything that could select another workspace's path.
func (w *Workspace) UnmarshalText(text []byte) error {
	if !workspaceForm.Match(text) {
		return errors.New("a workspace is up to 128 lower-case letters and digits, with . _ or - between them")
	}
	*w = Workspace(text)
	return nil
}
