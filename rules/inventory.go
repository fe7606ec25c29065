package rules

import (
	"path/filepath"
	"slices"
)

// What a Policy holds, for the commands that set up and inspect it.

// DummyKey is the value of a sandbox_env variable, for clients that do not start without a key.
const DummyKey = "postern-dummy-key"

// Settings returns what the config says about the process. Do not change its slices and maps.
func (p *Policy) Settings() Settings { return p.settings }

// Routes returns the routes in the config's order. A preset gives several with one name.
func (p *Policy) Routes() []*Route { return slices.Clone(p.routes) }

// Credentials returns every route's credential.
func (p *Policy) Credentials() []*Credential {
	var all []*Credential
	for _, r := range p.routes {
		all = append(all, r.Credentials()...)
	}
	return all
}

// Secrets returns every place that the config reads a secret from, once each.
func (p *Policy) Secrets() []Secret {
	all := p.settings.OwnSecrets()
	for _, c := range p.Credentials() {
		all = append(all, c.Secret)
	}
	seen := map[Secret]bool{{}: true}
	return slices.DeleteFunc(all, func(s Secret) bool {
		defer func() { seen[s] = true }()
		return seen[s]
	})
}

// OwnSecrets lists the secrets that Postern uses itself and sends to no origin.
func (s Settings) OwnSecrets() []Secret {
	all := append([]Secret{s.UserIDKey, s.Approvals.WebhookKey, s.Store.Password}, s.Admin.ControlKeys...)
	if s.Admin.OIDC != nil {
		all = append(all, s.Admin.OIDC.ClientSecret)
	}
	return slices.DeleteFunc(all, func(s Secret) bool { return s == Secret{} })
}

// UsesVault reports whether the CA or any secret comes from Vault.
func (p *Policy) UsesVault() bool {
	return p.settings.CA.VaultMount != "" || slices.ContainsFunc(p.Secrets(), func(s Secret) bool { return s.Vault.Path != "" })
}

// WorkspacesOn returns those of the listed sandboxes that may use a route. The placeholder itself
// stands for those that cannot be known: where none is listed, or a platform adds its own.
func (p *Policy) WorkspacesOn(r *Route) []Workspace {
	var all []Workspace
	for _, s := range p.sandboxes.listed {
		if (Caller{sandbox: s}).mayUse(r) {
			all = append(all, s.workspace)
		}
	}
	if all = distinct(all); len(all) == 0 || p.settings.Admin.ControlKeys != nil {
		return append(all, WorkspacePlaceholder)
	}
	return all
}

// SandboxEnv names the variables that a sandbox gets DummyKey in.
func (p *Policy) SandboxEnv() []string {
	var names []string
	for _, c := range p.Credentials() {
		names = append(names, c.SandboxEnv...)
	}
	return distinct(names)
}

// SecretFiles lists every secret, key and login file that the config names.
func (p *Policy) SecretFiles() []string {
	s := p.settings
	files := append(s.Vault.Auth.files(), s.CA.KeyFile, s.Vault.KeyFile, s.Admin.KeyFile, s.Upstream.ProxyAuthFile, p.store.Password.File)
	for _, secret := range p.Secrets() {
		files = append(files, secret.File)
	}
	return distinct(files)
}

// PolicyFiles lists the files that are no secret but decide what is allowed. The lock file may not exist.
func (p *Policy) PolicyFiles() []string {
	s := p.settings
	files := []string{p.file, p.LockFile(), s.CA.CertFile, s.Upstream.CAFile, s.Vault.CAFile, s.Vault.CertFile, p.store.CAFile}
	if s.Admin.OIDC != nil {
		files = append(files, s.Admin.OIDC.CAFile)
	}
	for _, jwt := range p.sandboxes.jwts {
		files = append(files, jwt.JWKSFile, jwt.CAFile)
	}
	return distinct(files)
}

// LockFile is where reviewed tools are pinned: beside the config, or "" if that came from no file.
func (p *Policy) LockFile() string {
	if p.file == "" {
		return ""
	}
	return LockFileOf(p.file)
}

// LockFileOf is the LockFile of the config at a path.
func LockFileOf(config string) string { return filepath.Join(filepath.Dir(config), "postern.lock") }

func distinct[T ~string](values []T) []T {
	slices.Sort(values)
	return slices.DeleteFunc(slices.Compact(values), func(s T) bool { return s == "" })
}

// GrantFor lets an operator's command try a route's own host and credential.
// For a wildcard the target is its domain, and there is no Grant unless there is a credential to try.
func (p *Policy) GrantFor(r *Route) *Grant {
	if r.host.wildcard && r.credential == nil {
		return nil
	}
	target := Target{Host: r.host.host, Port: r.host.port}
	target.TLS = !r.tunnel && !p.plainHTTP[target]
	return &Grant{call: Call{caller: Caller{sandbox: &sandbox{}}, target: target}, route: r, credential: r.credential}
}

// Warnings lists what the config allows but cannot have meant.
func (p *Policy) Warnings() []string {
	var warnings []string
	users := p.sandboxes.users()
	for _, r := range p.routes {
		if t := (Target{Host: r.host.host, Port: r.host.port}); t.Port == 80 && !r.host.wildcard && !r.tunnel && !p.plainHTTP[t] {
			warnings = append(warnings, r.line.Errorf("route %q is on port 80, but plain_http does not list %q", r.name, t).Error())
		}
		if first := p.byHost[r.host][0]; first != r && first.filters == nil && r.line != 0 && users.all(first) {
			warnings = append(warnings, r.line.Errorf("route %q is never reached: the one on line %d takes all calls to its host", r.name, first.line).Error())
		}
	}
	if p.observed != nil {
		warnings = append(warnings, "observe is on: every public HTTPS host can be reached")
	}
	return slices.Compact(warnings)
}
