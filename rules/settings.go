package rules

import (
	"errors"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"

	"github.com/postern-proxy/postern/internal/strictyaml"
)

// Settings are the parts of a config that set up the process and decide no call.
type Settings struct {
	Listen   Listen
	StateDir string
	CA       CA
	Upstream Upstream
	Vault    VaultSettings
}

// Listen holds the listeners' addresses. A zero address is off.
type Listen struct {
	Proxy       netip.AddrPort
	Transparent []netip.AddrPort
	DNS         netip.AddrPort
	DNSAnswer   []netip.Addr
	Metrics     netip.AddrPort
}

// CA names an authority that the operator supplies. When it is zero, Postern keeps its own.
type CA struct {
	CertFile string `yaml:"cert_file,path"`
	KeyFile  string `yaml:"key_file,path"`
}

// Upstream says how origins are found and trusted.
type Upstream struct {
	CAFile string
	DNS    []netip.AddrPort
	Hosts  map[Host][]netip.Addr
	// Proxy, if set, is a corporate proxy that public origins are reached through.
	Proxy *url.URL
	// ProxyAuthFile holds user:password for it.
	ProxyAuthFile string
}

// VaultSettings say how Vault is reached. Empty fields default to Vault's own environment variables.
type VaultSettings struct {
	Address   string    `yaml:"address"`
	CAFile    string    `yaml:"ca_file,path"`
	Namespace string    `yaml:"namespace"`
	Auth      VaultAuth `yaml:"auth"`
}

// VaultAuth says how Postern logs in to Vault.
type VaultAuth struct {
	TokenFile string `yaml:"token_file,path"`
}

type settingsConfig struct {
	Listen   listenConfig `yaml:"listen"`
	StateDir string       `yaml:"state_dir,path"`
	CA       struct {
		strictyaml.Line
		CA
	} `yaml:"ca"`
	Upstream struct {
		CAFile        string                `yaml:"ca_file,path"`
		DNS           []nameServer          `yaml:"dns"`
		Hosts         map[Host][]netip.Addr `yaml:"hosts"`
		Proxy         serverURL             `yaml:"proxy,filled"`
		ProxyAuthFile string                `yaml:"proxy_auth_file,path"`
	} `yaml:"upstream"`
	Vault struct {
		strictyaml.Line
		VaultSettings
	} `yaml:"vault"`
}

type listenConfig struct {
	Proxy       *listenAddress  `yaml:"proxy"`
	Transparent []listenAddress `yaml:"transparent"`
	DNS         listenAddress   `yaml:"dns"`
	DNSAnswer   []netip.Addr    `yaml:"dns_answer"`
	Metrics     listenAddress   `yaml:"metrics"`
}

func (c settingsConfig) compile() (Settings, error) {
	s := Settings{
		Listen:   c.Listen.compile(),
		StateDir: c.StateDir,
		CA:       c.CA.CA,
		Upstream: Upstream{CAFile: c.Upstream.CAFile, Hosts: c.Upstream.Hosts, Proxy: c.Upstream.Proxy.url, ProxyAuthFile: c.Upstream.ProxyAuthFile},
		Vault:    c.Vault.VaultSettings,
	}
	for _, server := range c.Upstream.DNS {
		s.Upstream.DNS = append(s.Upstream.DNS, server.AddrPort)
	}
	if (s.CA.CertFile == "") != (s.CA.KeyFile == "") {
		return s, c.CA.Errorf("ca needs both cert_file and key_file")
	}
	if address := s.Vault.Address; address != "" {
		if err := new(serverURL).UnmarshalText([]byte(address)); err != nil {
			return s, c.Vault.Errorf("vault address %q: %w", address, err)
		}
	}
	if s.StateDir == "" {
		s.StateDir, _ = DefaultStateDir() // checking a config needs none; whoever opens the folder reports an empty name
	}
	return s, nil
}

func (c listenConfig) compile() Listen {
	l := Listen{
		Proxy:     netip.MustParseAddrPort("127.0.0.1:3128"),
		DNS:       c.DNS.AddrPort,
		DNSAnswer: c.DNSAnswer,
		Metrics:   c.Metrics.AddrPort,
	}
	if c.Proxy != nil {
		l.Proxy = c.Proxy.AddrPort
	}
	for _, address := range c.Transparent {
		if address.IsValid() {
			l.Transparent = append(l.Transparent, address.AddrPort)
		}
	}
	return l
}

// DefaultStateDir is Postern's folder in the user's XDG state folder.
func DefaultStateDir() (string, error) {
	if dir := os.Getenv("XDG_STATE_HOME"); filepath.IsAbs(dir) {
		return filepath.Join(dir, "postern"), nil
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return "", errors.New("there is no home folder to keep state in: set state_dir, HOME or XDG_STATE_HOME")
	}
	return filepath.Join(home, ".local", "state", "postern"), nil
}
