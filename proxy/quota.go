package proxy

// takeQuota holds the call to its quotas. A call that is decided again, after a wait for a person, is not counted again.
func (c *call) takeQuota() (done func(), err error) {
	return c.proxy.quotas.Admit(c.r.Context(), c.grant)
}
