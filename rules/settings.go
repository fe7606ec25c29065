package rules

import (
	"errors"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
)

// Settings are the parts of a config that set up the process and decide no call.
type Settings struct {
	Listen   Listen
	StateDir string
	CA       CA
	Upstream Upstream
	Vault    VaultSettings
	// UserIDKey is where the key of user ids is kept. If it is zero, Postern keeps one in StateDir.
	UserIDKey Secret
	Approvals Approvals
	Admin     Admin
	Store     Store
}

// Listen holds the listeners' addresses. A zero address is off.
type Listen struct {
	Proxy       netip.AddrPort
	Transparent []netip.AddrPort
	DNS         netip.AddrPort
	DNSAnswer   []netip.Addr
	Metrics     netip.AddrPort
	Admin       netip.AddrPort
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

type settingsConfig struct {
	Listen   listenConfig `yaml:"listen"`
	StateDir string       `yaml:"state_dir,path"`
	CA       caConfig     `yaml:"ca"`
	Upstream struct {
		CAFile        string                `yaml:"ca_file,path"`
		DNS           []nameServer          `yaml:"dns"`
		Hosts         map[Host][]netip.Addr `yaml:"hosts"`
		Proxy         serverURL             `yaml:"proxy,filled"`
		ProxyAuthFile string                `yaml:"proxy_auth_file,path"`
	} `yaml:"upstream"`
	Vault     vaultConfig     `yaml:"vault"`
	UserIDKey *secretConfig   `yaml:"user_id_key,filled"`
	Approvals approvalsConfig `yaml:"approvals"`
	Admin     adminConfig     `yaml:"admin"`
	Store     storeConfig     `yaml:"store"`
}

type listenConfig struct {
	Proxy       *listenAddress  `yaml:"proxy"`
	Transparent []listenAddress `yaml:"transparent"`
	DNS         listenAddress   `yaml:"dns"`
	DNSAnswer   []netip.Addr    `yaml:"dns_answer"`
	Metrics     listenAddress   `yaml:"metrics"`
	Admin       listenAddress   `yaml:"admin"`
}

func (c settingsConfig) compile() (Settings, error) {
	s := Settings{
		Listen:   c.Listen.compile(),
		StateDir: c.StateDir,
		Upstream: Upstream{CAFile: c.Upstream.CAFile, Hosts: c.Upstream.Hosts, Proxy: c.Upstream.Proxy.url, ProxyAuthFile: c.Upstream.ProxyAuthFile},
	}
	for _, server := range c.Upstream.DNS {
		s.Upstream.DNS = append(s.Upstream.DNS, server.AddrPort)
	}
	var err error
	if s.CA, err = c.CA.compile(); err != nil {
		return s, err
	}
	if s.Vault, err = c.Vault.compile(); err != nil {
		return s, err
	}
	if s.Approvals, err = c.Approvals.compile(); err != nil {
		return s, err
	}
	if s.Admin, err = c.Admin.compile(s.Listen); err != nil {
		return s, err
	}
	if s.Store, err = c.Store.compile(); err != nil {
		return s, err
	}
	if c.UserIDKey != nil {
		if s.UserIDKey, err = c.UserIDKey.compileShared(); err != nil {
			return s, err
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
		Admin:     c.Admin.AddrPort,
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
