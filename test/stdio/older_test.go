//go:build linux

package stdio

import (
	"os"
	"testing"

	"github.com/postern-proxy/postern/test/rig"
)

func TestAServerThatInsistsOnInitializeIsPinnedAndServesOlderRevisions(t *testing.T) {
	s := newSite(t)
	if s == nil {
		return
	}
	self, err := os.Executable()
	rig.Check(t, err)
	const strict = `read -r first; case $first in *initialize*) { echo "$first"; cat; } | "$0" fixture;; esac`
	s.configure("  mcp: {expose: names}", "/bin/sh", "-c", strict, self)
	s.want(0, "tools pin --yes", `tool "get_act": new`)
	for _, revision := range []string{"2025-03-26", "2025-06-18"} {
		session := s.connect(revision, nil)
		rig.Equal(t, "revision", session.InitializeResult().ProtocolVersion, revision)
		rig.Equal(t, "result", call(t, session, "get_act", map[string]any{"act": "echo"}), "echoed")
	}
}
