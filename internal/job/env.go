package job

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/postern-proxy/postern/rules"
)

// The variables that describe the user, as LC_* do too, and the shell session.
var (
	userVariables    = []string{"PATH", "HOME", "USER", "LOGNAME", "TMPDIR", "TZ", "LANG", "LANGUAGE"}
	sessionVariables = []string{"SHELL", "PWD", "TERM", "TERMINFO", "COLORTERM", "NO_COLOR", "COLUMNS", "LINES", "EDITOR", "VISUAL", "PAGER", "CI"}
)

// gitSettings keep git off HTTP/2. There, with Debian 12's libcurl, a push hangs if
// the server's window closes within the last 2 KiB, as it can when the origin is slow.
var gitSettings = []string{"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=http.version", "GIT_CONFIG_VALUE_0=HTTP/1.1"}

// Environment returns the command's variables: the inherited ones, dummy keys,
// and extras, each NAME or NAME=VALUE. An error is a mistake in extras.
func Environment(policy *rules.Policy, extras []string) ([]string, error) {
	return environment(policy, slices.Concat(userVariables, sessionVariables), "--env", extras)
}

// ServerEnvironment is Environment for a local server, which is in no shell session.
func ServerEnvironment(policy *rules.Policy, server *rules.Server) ([]string, error) {
	return environment(policy, userVariables, "env", server.Env)
}

func environment(policy *rules.Policy, inherited []string, setting string, extras []string) ([]string, error) {
	env := slices.DeleteFunc(os.Environ(), func(variable string) bool {
		name, _, _ := strings.Cut(variable, "=")
		return !slices.Contains(inherited, name) && !strings.HasPrefix(name, "LC_")
	})
	env = append(env, gitSettings...)
	for _, name := range policy.SandboxEnv() {
		env = append(env, name+"="+rules.DummyKey)
	}
	for _, extra := range extras {
		name, _, hasValue := strings.Cut(extra, "=")
		switch {
		case name == "":
			return nil, fmt.Errorf("%s %q: expected NAME or NAME=VALUE", setting, extra)
		case hasValue:
			env = append(env, extra)
		case isSecret(policy, name):
			return nil, fmt.Errorf("%s %q: Postern keeps this variable from the command; give it another value with NAME=VALUE", setting, name)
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
