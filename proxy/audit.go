package proxy

import (
	"context"

	"github.com/postern-proxy/postern/internal/telemetry"
	"github.com/postern-proxy/postern/rules"
)

// noteWrite marks a call for the audit record unless it is a read. The grant is nil if it was refused.
func (c *call) noteWrite(caller rules.Caller, grant *rules.Grant) {
	read := rules.IsReadMethod(c.r.Method)
	if grant != nil {
		read = grant.IsRead() || grant.Route().MCP() != nil // there the tool decides, not the method
	}
	if !read {
		c.record.Write.Caller = caller.ID()
	}
}

// recordWrite has a write on disk before it is sent. An approved one is there already.
func (c *call) recordWrite(ctx context.Context) error {
	if c.record.Write.Caller == "" || c.record.Write.Sent || c.proxy.approvals == nil {
		return nil
	}
	c.record.Enter(telemetry.Approval)
	return c.proxy.approvals.Audit.Sending(ctx, &c.record)
}
