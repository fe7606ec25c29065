package job

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/postern-proxy/postern/rules"
)

// inherited are the variables that describe the user and the terminal. LC_* are too.
var inherited = []string{
	"PATH", "HOME", "USER", "LOGNAME", "SHELL", "PWD", "TMPDIR", "TZ", "LANG", "LANGUAGE",
	"TERM", "TERMINFO", "COLORTERM", "NO_COLOR", "COLUMNS", "LINES", "EDITOR", "VISUAL", "PAGER", "CI",
}

// Environment returns the command's variables: the inherited ones, dummy keys,
// and extras, each NAME or NAME=VALUE. An error is a mistake in extras.
func Environment(policy *rules.Policy, extras []string) ([]string, error) {
	env := slices.DeleteFunc(os.Environ(), func(variable string) bool {
		name, _, _ := strings.Cut(variable, "=")
		return !slices.Contains(inherited, name) && !strings.HasPrefix(name, "LC_")
	})
	for _, name := range policy.SandboxEnv() {
		env = append(env, name+"="+rules.DummyKey)
	}
	for _, extra := range extras {
		name, _, hasValue := strings.Cut(extra, "=")
		switch {
		case name == "":
			return nil, fmt.Errorf("--env %q: expected NAME or NAME=VALUE", extra)
		case hasValue:
			env = append(env, extra)
		case isSecret(policy, name):
			return nil, fmt.Errorf("--env %q: Postern keeps this variable from the command; give it another value with NAME=VALUE", name)
		default:
			if value, ok := os.LookupEnv(name); ok {
				env = append(env, name+"="+value)
			}
		}
	}
	return env, nil
}

func isSecret(policy *rules.Policy, name string) bool {
	return strings.HasPrefix(name, "VAULT_") || slices.Contains(policy.SandboxEnv(), name) ||
		slices.ContainsFunc(policy.Credentials(), func(c *rules.Credential) bool { return c.Env == name })
}

// lastWins keeps one value for each name, since programs differ in which they read.
func lastWins(env []string) (kept []string) {
	seen := map[string]bool{}
	for _, variable := range slices.Backward(env) {
		if name, _, _ := strings.Cut(variable, "="); !seen[name] {
			seen[name] = true
			kept = append(kept, variable)
		}
	}
	slices.Sort(kept)
	return kept
}
