package service

import (
	"fmt"
	"net/http"
	"os"

	"github.com/postern-proxy/postern/internal/hatch"
)

// OpenHatch lets the owner's commands reach the Service until Close. Without it
// nobody can approve from a terminal, but every other call works, so a failure is only a warning.
func (s *Service) OpenHatch(kind hatch.Kind) {
	var err error
	if s.hatch, err = hatch.Listen(s.settings.StateDir, kind, s.ownerHandlers()); err != nil {
		fmt.Fprintln(os.Stderr, "postern: warning: `postern approvals` cannot reach this process:", err)
	}
}

// ownerHandlers is all that the owner can ask for on the socket.
func (s *Service) ownerHandlers() http.Handler {
	mux := http.NewServeMux()
	hatch.MountApprovals(mux, s.desk, s.PageLink)
	s.control().Mount(mux)
	return mux
}
