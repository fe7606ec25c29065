package testenv

import (
	"os"
	"path/filepath"
)

// NodeModules returns the node_modules folder in which scripts/install-tools
// put the named npm package, or skips the test.
func NodeModules(t T, name string) string {
	t.Helper()
	dir := filepath.Join(moduleRoot, ".tools", "npm", "node_modules")
	if _, err := os.Stat(filepath.Join(dir, name, "package.json")); err != nil {
		t.Skipf("the npm package %s is not installed: run scripts/install-tools test", name)
	}
	return dir
}
