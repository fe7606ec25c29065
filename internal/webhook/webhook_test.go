package webhook

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/postern-proxy/postern/internal/approval"
	"github.com/postern-proxy/postern/test/rig"
)

func TestAStuckSenderHoldsUpNoCallAndCountsEveryLoss(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := Start(Options{Key: func(ctx context.Context) (string, error) {
			<-ctx.Done()
			return "", ctx.Err()
		}})
		defer s.Close()
		began := time.Now()
		s.Notify(approval.Summary{})
		synctest.Wait()
		for range queueLength {
			s.Notify(approval.Summary{})
		}
		rig.Equal(t, "failures with a full queue", s.Failures(), 0)
		s.Notify(approval.Summary{})
		rig.Equal(t, "failures with one more", s.Failures(), 1)
		rig.Equal(t, "time spent", time.Since(began), 0)
		time.Sleep(patience + time.Second)
		rig.Equal(t, "failures after a timeout", s.Failures(), 2)
	})
}
