package rules

import (
	"cmp"
	"errors"
	"strings"
	"time"

	"github.com/postern-proxy/postern/internal/strictyaml"
)

// CA says who signs for Postern. With neither CertFile nor VaultMount, Postern keeps a root of its own.
type CA struct {
	// CertFile and KeyFile are an authority that the operator supplies.
	CertFile, KeyFile string
	// VaultMount is a PKI engine that signs each process's intermediate, which is good for Lifetime.
	VaultMount VaultMount
	Lifetime   time.Duration
	// NameConstraints, if any, are the domains that the intermediate may sign for, with the names below them.
	NameConstraints []string
}

type caConfig struct {
	strictyaml.Line
	CertFile string `yaml:"cert_file,path"`
	KeyFile  string `yaml:"key_file,path"`
	Vault    *struct {
		Path     VaultMount `yaml:"path"`
		Lifetime duration   `yaml:"lifetime"`
	} `yaml:"vault,filled"`
	NameConstraints []domain `yaml:"name_constraints,filled"`
}

func (c caConfig) compile() (CA, error) {
	ca := CA{CertFile: c.CertFile, KeyFile: c.KeyFile, NameConstraints: texts(c.NameConstraints)}
	switch {
	case (c.CertFile == "") != (c.KeyFile == ""):
		return ca, c.Errorf("ca needs both cert_file and key_file")
	case c.Vault == nil:
		return ca, nil
	case c.CertFile != "":
		return ca, c.Errorf("ca takes either vault, or cert_file and key_file")
	case c.Vault.Path == "":
		return ca, c.Errorf("ca's vault needs the path of a PKI engine")
	}
	ca.VaultMount, ca.Lifetime = c.Vault.Path, cmp.Or(time.Duration(c.Vault.Lifetime), 24*time.Hour)
	return ca, nil
}

// domain is a name together with those below it.
type domain string

func (d *domain) UnmarshalText(text []byte) error {
	host, err := ParseHost(strings.TrimPrefix(strings.TrimPrefix(string(text), "*"), "."))
	if err == nil && host.literal {
		return errors.New("expected a domain, not an address")
	}
	*d = domain(host.text)
	return err
}
