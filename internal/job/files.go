package job

import (
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/postern-proxy/postern/internal/jail"
	"github.com/postern-proxy/postern/rules"
)

// spec says which files the command must not see or change.
func (j Job) spec() (jail.Spec, error) {
	spec := jail.Spec{Args: j.Args, Stdio: [3]*os.File{os.Stdin, os.Stdout, os.Stderr}, Frozen: j.Policy.PolicyFiles(), UnixSockets: j.UnixSockets, Foreground: true}
	if j.Stdio != nil {
		spec.Stdio, spec.Foreground = *j.Stdio, false
	}
	var err error
	if spec.Dir, err = filepath.Abs(j.Dir); err != nil {
		return spec, err
	}
	binary, err := binaryPaths()
	if err != nil {
		return spec, err
	}
	// A new binary that the host installs is the command's to write only where the user could have installed it.
	for _, path := range binary {
		if unix.Access(filepath.Dir(path), unix.W_OK) == nil {
			spec.Frozen = append(spec.Frozen, path)
		} else {
			spec.ReadOnly = append(spec.ReadOnly, path)
		}
	}
	spec.ReadOnly = append(spec.ReadOnly, j.ReadOnly...)
	spec.State, _ = rules.DefaultStateDir() // the same whatever a config says; there may be none
	spec.Home = os.Getenv("HOME")
	spec.Hidden, err = hiddenPaths(j.Policy, spec.Dir)
	return spec, err
}

// binaryPaths returns the binary, and the name it was called by, which may be a symlink.
func binaryPaths() ([]string, error) {
	self, err := os.Executable()
	paths := []string{self}
	if called, err := exec.LookPath(os.Args[0]); err == nil {
		if called, err = filepath.Abs(called); err == nil {
			paths = append(paths, called)
		}
	}
	return slices.Compact(paths), err
}

func hiddenPaths(policy *rules.Policy, dir string) ([]string, error) {
	state, err := rules.DefaultStateDir()
	if policy.Settings().StateDir == "" {
		return nil, err
	}
	own := []string{policy.Settings().StateDir}
	if err == nil {
		own = append(own, state)
	}
	homes := homes()
	for _, home := range homes {
		own = append(own, filepath.Join(home, ".vault-token"), jail.StateIn(home))
	}
	secrets := policy.SecretFiles()
	if key := os.Getenv("VAULT_CLIENT_KEY"); key != "" {
		if key, err = filepath.Abs(key); err != nil {
			return nil, err
		}
		secrets = append(secrets, key)
	}
	// Hiding a name changes how the folders above it work, which a project's
	// folder cannot bear. A home folder always has such names, and has to.
	outside := secrets
	if !slices.ContainsFunc(homes, func(home string) bool { return jail.Inside(home, dir) }) {
		outside = slices.Concat(outside, own)
	}
	for _, path := range outside {
		if jail.Inside(path, dir) {
			return nil, fmt.Errorf("%q is secret and inside the working folder %q: move it out, or run the command in another folder", path, dir)
		}
	}
	return slices.Concat(own, secrets), nil
}

// homes returns $HOME and the account's home folder, which may differ.
func homes() []string {
	found := []string{os.Getenv("HOME")}
	if account, err := user.Current(); err == nil {
		found = append(found, account.HomeDir)
	}
	return slices.DeleteFunc(found, func(home string) bool {
		info, err := os.Stat(home)
		return !filepath.IsAbs(home) || err == nil && !info.IsDir()
	})
}
