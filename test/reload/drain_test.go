package reload

import (
	"syscall"
	"testing"

	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/test/rig"
)

func TestCallsAreServedDuringTheDelayWhileReadinessFails(t *testing.T) {
	t.Parallel()
	s := newSite(t, rig.New(t))
	s.Flags = []string{"--drain-delay", "5m"}
	s.proxy = s.Start(s.routes())
	rig.Equal(t, "/readyz", s.proxy.Page("/readyz"), "ok\n")
	s.proxy.Signal(syscall.SIGTERM)
	rig.Eventually(t, "/readyz to fail", func() bool { return s.proxy.Page("/readyz") == "not ready\n" })
	s.proxy.Client(rig.HTTP1).Get(s.api.URL).Want(200, "ok")
}

func TestCallThatOutlastsTheDrainIsLoggedAsCut(t *testing.T) {
	rig.EachVersion(t, func(t *testing.T, lab *rig.Lab, v rig.Version) {
		s := newSite(t, lab)
		s.Flags = []string{"--drain", "50ms"}
		s.proxy = s.Start(s.routes())
		stream := s.stream(s.proxy.Client(v))
		s.proxy.Signal(syscall.SIGTERM)
		rig.Finish(t, stream).WantCut()
		rig.Equal(t, "the exit code", s.proxy.Wait(), 0)
		rig.Equal(t, "the logged refusal", s.proxy.Lines(1)[0].Refusal, string(refusal.ShuttingDown))
	})
}
