//go:build !linux

package testenv

import (
	"os/exec"
	"testing"
)

// InNamespace skips the test: only Linux has network namespaces.
func InNamespace(t *testing.T) bool {
	t.Helper()
	t.Skip("network namespaces need Linux")
	return false
}

func dieWithParent(*exec.Cmd) {}
