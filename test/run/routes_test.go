//go:build linux

package run

import (
	"testing"

	"github.com/postern-proxy/postern/internal/testenv"
)

func TestTunnelsAreFoundByTheirAddress(t *testing.T) {
	testenv.Program(t, "curl")
	eachUser(t, func(_ *testing.T, s *site) {
		raw, pinned := s.PlainOrigin("raw.example.com", nil), s.Origin("pinned.example.com", nil)
		config := s.config("postern.yaml", "routes:\n"+raw.Route("tunnel: true")+pinned.Route("tunnel: true"))
		s.start("curl -sS "+raw.URL+"; curl -sS --cacert "+s.CA.File+" "+pinned.URL, config).want(0, "okok")
	})
}

func TestObserveSaysHowToLearnFromItsLog(t *testing.T) {
	testenv.Program(t, "curl")
	eachUser(t, func(_ *testing.T, s *site) {
		s.start("curl -so /dev/null "+s.Origin("new.example.com", nil).URL, s.config("postern.yaml", "routes: []"), "--observe", "--log=calls").
			want(0, "", "postern learn "+s.dir+"/calls", "it needs a route with routes[].addresses")
		s.host(`bin/postern learn home/project/calls | grep 'host: new.example.com'`)
	})
}

func TestFlagsCannotAddToASandboxThatListsItsRoutes(t *testing.T) {
	eachUser(t, func(_ *testing.T, s *site) {
		config := s.config("postern.yaml", `routes: [{host: a.test}]
sandboxes: [{name: some, from: 10.1.0.0/16, routes: a.test}, {name: all, from: 10.2.0.0/16}]`)
		s.start("true", config, "--sandbox=some", "--allow=b.test").want(2, "", "lists its routes")
		s.start("true", config, "--sandbox=some").want(0, "")
		s.start("true", config, "--sandbox=all", "--allow=b.test").want(0, "")
	})
}
