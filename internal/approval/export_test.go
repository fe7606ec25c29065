package approval

import (
	"testing"

	"github.com/postern-proxy/postern/internal/budget"
)

// SetWaitingRoom spares a test from filing hundreds of megabytes.
func SetWaitingRoom(t *testing.T, size budget.Size) {
	usual := waitingRoom
	waitingRoom = size
	t.Cleanup(func() { waitingRoom = usual })
}
