package approval_test

import (
	"context"
	"testing"
)

func TestADecisionOnRecordTakesEffectEvenIfThePersonLeaves(t *testing.T) {
	inOffice(t, func(o office) {
		r := o.request(config, "10.0.0.1")
		gone, leave := context.WithCancel(o.Context())
		leave()
		_, err := o.Decide(gone, ops, o.file(r), true)
		o.want(err, "")
		o.want(o.try(r, r), "")
	})
}
