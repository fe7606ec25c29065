//go:build soak

package soak

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/postern-proxy/postern/test/gate"
	"github.com/postern-proxy/postern/test/rig"
)

// A secret's owner is a workspace, or the one file that all sandboxes share.
const sharedFile = "file"

var (
	workspaces = []string{"acme", "bolt", "cove"}
	owners     = append([]string{sharedFile}, workspaces...)
)

// Reloads swap these. Each changes the routes, and cuts no call.
var limits = [2]string{"limits: {response: 8MiB}", "limits: {response: 9MiB}"}

type target struct {
	*rig.Origin
	fromVault bool
}

type site struct {
	t       *testing.T
	lab     *rig.Lab
	proxy   *rig.Proxy
	vault   *vault
	ledger  *ledger
	targets []target
	callers []*caller

	versions map[string]*atomic.Int64 // of each owner's secret, once its write is acknowledged
	outages  atomic.Int64             // odd from Vault's stop until the proxy has recovered
}

func startSite(t *testing.T) *site {
	notes := gate.NewSite(t, gate.Dialect{Revision: gate.Stateless})
	s := &site{t: t, lab: notes.Lab, ledger: newLedger(t), versions: map[string]*atomic.Int64{}}
	var login string
	s.vault, login = startVault(t, s.lab)
	for _, owner := range owners {
		s.versions[owner] = new(atomic.Int64)
		s.rotate(owner)
	}
	config := s.startOrigins() + login + "sandboxes:\n"
	for i, workspace := range workspaces {
		config += fmt.Sprintf("  - {name: %s, workspace: %[1]s, from: [%s/32]}\n", workspace, source(i))
	}
	s.proxy = notes.Start(gate.Config{After: config}).Proxy
	for i, workspace := range workspaces {
		for _, version := range []rig.Version{rig.HTTP1, rig.HTTP2} {
			client := s.proxy.ClientFrom(version, source(i))
			s.callers = append(s.callers, &caller{
				site: s, workspace: workspace, version: version, client: client.HTTP, agent: notes.Connect(client, nil),
				upgrader: s.proxy.ClientFrom(rig.HTTP1, source(i)).HTTP, random: rand.New(rand.NewPCG(uint64(i), uint64(version))),
			})
		}
	}
	return s
}

func source(sandbox int) string { return fmt.Sprint("127.0.0.", sandbox+1) }

func (s *site) startOrigins() (routes string) {
	handler := (&origin{ledger: s.ledger}).ServeHTTP
	s.targets = []target{
		{s.lab.Origin("vault-h2.example.com", handler), true},
		{s.lab.HTTP1Origin("vault-h1.example.com", handler), true},
		{s.lab.Origin("file-h2.example.com", handler), false},
		{s.lab.HTTP1Origin("file-h1.example.com", handler), false},
	}
	for _, target := range s.targets {
		credential := "credential: {file: shared}"
		if target.fromVault {
			credential = `credential: {vault: {path: "secret/{workspace}/api", field: key}}`
		}
		routes += target.Route(credential, limits[0])
	}
	return routes
}

func (s *site) rotate(owner string) {
	version := s.versions[owner].Load() + 1
	if owner == sharedFile {
		s.replace("shared", secret(owner, version))
	} else {
		s.vault.write("secret/data/"+owner+"/api", object{"data": object{"key": secret(owner, version)}})
	}
	s.versions[owner].Store(version)
	s.ledger.count("change: rotation")
}

func (s *site) replace(name, content string) {
	rig.Check(s.t, os.Rename(s.lab.Write(name+".new", content), filepath.Join(s.lab.Dir, name)))
}

func (s *site) reload() {
	config, err := os.ReadFile(filepath.Join(s.lab.Dir, "postern.yaml"))
	rig.Check(s.t, err)
	before := s.proxy.Metric("postern_reloads_total")
	s.replace("postern.yaml", strings.NewReplacer(limits[0], limits[1], limits[1], limits[0]).Replace(string(config)))
	s.proxy.Signal(syscall.SIGHUP)
	rig.Eventually(s.t, "a reload", func() bool { return s.proxy.Metric("postern_reloads_total") > before })
	rig.Equal(s.t, "failed reloads", s.proxy.Metric("postern_reload_failures_total"), 0)
	s.ledger.count("change: reload")
}

func (s *site) restartVault() {
	s.outages.Add(1)
	s.vault.restart()
	rig.Eventually(s.t, "the proxy to recover", func() bool { return s.callers[0].newCall(s.targets[0]).small() == nil })
	s.outages.Add(1)
	s.ledger.count("change: Vault restart")
}
