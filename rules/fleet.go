package rules

import (
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"slices"

	"github.com/postern-proxy/postern/internal/strictyaml"
)

// Store says where replicas keep what they share. With no Redis, that is this process's memory.
type Store struct {
	// Redis is a redis:// or rediss:// URL. It may hold a password, so never print it.
	Redis    string
	Password Secret
	CAFile   string
}

type storeConfig struct {
	strictyaml.Line
	Redis    string        `yaml:"redis,filled"`
	Password *secretConfig `yaml:"password,filled"`
	CAFile   string        `yaml:"ca_file,path"`
}

func (c storeConfig) compile() (s Store, err error) {
	s = Store{Redis: c.Redis, CAFile: c.CAFile}
	if c.Redis == "" && c.Password == nil && c.CAFile == "" {
		return s, nil
	}
	if u, err := url.Parse(c.Redis); err != nil || u.Hostname() == "" || u.Scheme != "redis" && u.Scheme != "rediss" {
		return s, c.Errorf("store's redis: expected a URL such as redis://10.0.0.5:6379, or rediss:// for TLS")
	}
	if c.Password != nil {
		s.Password, err = c.Password.compileShared()
	}
	return s, err
}

// Registration is the policy of a sandbox that was added while Postern runs.
type Registration struct {
	Name      string    `json:"name"`
	Workspace Workspace `json:"workspace,omitempty"`
	// Routes is nil for every route.
	Routes    []string `json:"routes,omitzero"`
	Approvers []string `json:"approvers,omitempty"`
	Limits    Quota    `json:"limits,omitzero"`
}

// CheckRegistration says what is wrong with a sandbox that is about to be added. The source is zero if it has none.
func (p *Policy) CheckRegistration(r Registration, source netip.Addr) error {
	for _, name := range slices.Concat([]string{r.Name}, r.Approvers) {
		if err := new(label).UnmarshalText([]byte(name)); err != nil {
			return fmt.Errorf("%.80q: %w", name, err)
		}
	}
	if r.Workspace != "" {
		if err := new(Workspace).UnmarshalText([]byte(r.Workspace)); err != nil {
			return err
		}
	}
	if p.sandboxes.names[label(r.Name)] {
		return errors.New("the config has a sandbox of that name")
	}
	// Once it was removed, it would go on under the config's entry.
	if listed, err := p.Identify(source); source.IsValid() && err == nil {
		return fmt.Errorf("the address belongs to the config's sandbox %q", listed.Name())
	}
	_, err := chooseRoutes(r.routes(), p.routeNames)
	return err
}

func (r Registration) routes() []label {
	if r.Routes == nil {
		return nil
	}
	labels := make([]label, len(r.Routes))
	for i, name := range r.Routes {
		labels[i] = label(name)
	}
	return labels
}

// Caller is the registered sandbox, under any Policy. The id must differ from
// that of every other registration, past ones too: all that a sandbox holds belongs to it.
func (r Registration) Caller(id string) Caller {
	s := &sandbox{name: label(r.Name), workspace: r.Workspace, approvers: r.Approvers, quota: r.Limits}
	if r.Routes != nil {
		s.routes = map[label]bool{}
	}
	for _, name := range r.routes() {
		s.routes[name] = true
	}
	return Caller{s, party{subject: "id:" + id}}
}

// JWT is what a token must say for its bearer to be one of an entry's sandboxes.
type JWT struct {
	Issuer   string `yaml:"issuer"`
	Audience string `yaml:"audience"`
	// Scope must be among the token's scopes, and its subject must match Subject, in which * is any text. One or both are set.
	Scope   string `yaml:"scope,filled"`
	Subject string `yaml:"subject,filled"`
	// The keys come from JWKSFile, from JWKSURL, or else by discovery from the issuer.
	JWKSFile string `yaml:"jwks_file,path"`
	JWKSURL  string `yaml:"jwks_url"`
	CAFile   string `yaml:"ca_file,path"`

	sandbox *sandbox
}

func (j *JWT) check() error {
	if j.Issuer == "" || j.Audience == "" || j.Scope == "" && j.Subject == "" {
		return errors.New("jwt needs issuer, audience, and a scope or a subject")
	}
	if j.JWKSFile != "" && j.JWKSURL != "" {
		return errors.New("jwt takes either jwks_file or jwks_url")
	}
	return nil
}

// JWTs returns the listed sandboxes that prove themselves with a token, in the config's order.
func (p *Policy) JWTs() []*JWT { return p.sandboxes.jwts }

// Readmit carries a caller that an entry admitted, under any Policy, over to this one,
// provided that it has an entry of that name which asks just the same of a token.
func (p *Policy) Readmit(entry *JWT, c Caller) (Caller, bool) {
	for _, current := range p.sandboxes.jwts {
		asked := *entry
		if asked.sandbox = current.sandbox; current.sandbox.name == entry.sandbox.name && asked == *current {
			return Caller{current.sandbox, c.party}, true
		}
	}
	return Caller{}, false
}

// Admit judges the claims of a token whose signature, issuer, audience and expiry
// were checked. Each holder, such as a subject's pod, is a sandbox of its own.
func (j *JWT) Admit(subject string, scopes []string, holder string) (Caller, bool) {
	if holder == "" || j.Scope != "" && !slices.Contains(scopes, j.Scope) || j.Subject != "" && !matchText(j.Subject, subject) {
		return Caller{}, false
	}
	return Caller{j.sandbox, party{subject: "jwt:" + string(j.sandbox.name) + ":" + holder}}, true
}
