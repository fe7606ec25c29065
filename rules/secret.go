package rules

import (
	"strings"

	"github.com/postern-proxy/postern/internal/strictyaml"
)

// Secret says where a secret is kept. One field is set.
type Secret struct {
	File  string
	Vault VaultRef
	// Env is a variable of Postern's own process. It comes from a Job, never from a config.
	Env string
}

// Source says where the secret is kept, for an operator to read.
func (s Secret) Source() string {
	switch {
	case s.File != "":
		return "the file " + s.File
	case s.Env != "":
		return "the variable " + s.Env
	}
	return "the field " + s.Vault.Field + " of " + s.Vault.Path + " in Vault"
}

type secretConfig struct {
	strictyaml.Line
	File  string `yaml:"file,path"`
	Vault *struct {
		Path  vaultPath `yaml:"path"`
		Field string    `yaml:"field"`
	} `yaml:"vault,filled"`

	env variable
}

func (c secretConfig) compile() (Secret, error) {
	switch {
	case count(c.env != "", c.File != "", c.Vault != nil) != 1:
		return Secret{}, c.Errorf("a secret needs either file or vault")
	case c.Vault == nil:
		return Secret{File: c.File, Env: string(c.env)}, nil
	case c.Vault.Path == "" || c.Vault.Field == "":
		return Secret{}, c.Errorf("a secret's vault needs both path and field")
	}
	return Secret{Vault: VaultRef{string(c.Vault.Path), c.Vault.Field}}, nil
}

// compileShared is compile for a secret of Postern's own, which belongs to no workspace.
func (c secretConfig) compileShared() (Secret, error) {
	secret, err := c.compile()
	if strings.Contains(secret.Vault.Path, WorkspacePlaceholder) {
		return Secret{}, c.Errorf("this secret is Postern's own, so its path has no {workspace}")
	}
	return secret, err
}
