package service

import (
	"cmp"
	"path/filepath"

	"github.com/postern-proxy/postern/internal/jail"
	"github.com/postern-proxy/postern/rules"
)

// Load is [rules.Load], but refuses a policy whose files a jailed command may have written.
// A policy that was read comes even with that error.
func Load(path string) (*rules.Policy, error) { return loadSealed(path, rules.Load) }

// LoadJob is to [rules.LoadJob] as Load is to rules.Load.
func LoadJob(path string, job rules.Job) (*rules.Policy, error) {
	return loadSealed(path, func(path string) (*rules.Policy, error) { return rules.LoadJob(path, job) })
}

// loadSealed also checks before the read, since a command that ends meanwhile takes its seals along.
func loadSealed(path string, load func(string) (*rules.Policy, error)) (*rules.Policy, error) {
	var before error
	if absolute, err := filepath.Abs(path); err == nil && path != "" {
		before = checkSeals(absolute)
	}
	policy, err := load(path)
	if err = cmp.Or(before, err); err != nil {
		return policy, err
	}
	return policy, CheckSeals(policy)
}

// CheckSeals refuses a policy whose files a jailed command may have written. Call it after reading them.
func CheckSeals(policy *rules.Policy) error { return checkSeals(policy.PolicyFiles()...) }

func checkSeals(files ...string) error {
	state, err := rules.DefaultStateDir()
	if err != nil {
		return nil // no jail of this user's had a place for seals either
	}
	return jail.CheckSeals(state, files)
}
