package stdio

import (
	"crypto/sha256"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestAFileThatMovesDuringItsCheckIsCheckedAgain(t *testing.T) {
	link := func(path string) error { return errors.Join(os.Link(path, path+".link"), os.Remove(path+".link")) }
	write := func(path string) error { return os.WriteFile(path, []byte("forged"), 0o600) }
	for name, c := range map[string]struct {
		change        func(path string) error
		times, checks int
		failure       string
	}{
		"left alone":         {link, 0, 1, ""},
		"linked once":        {link, 1, 2, ""},
		"linked but at last": {link, maxChecks - 1, maxChecks, ""},
		"linked every time":  {link, maxChecks, maxChecks, "changed while it was being checked"},
		"written":            {write, 1, 2, "has changed: its SHA-256"},
	} {
		t.Run(name, func(t *testing.T) {
			program, script := filepath.Join(t.TempDir(), "program"), filepath.Join(t.TempDir(), "script")
			text := []byte("pinned")
			if err := errors.Join(os.WriteFile(program, text, 0o600), os.WriteFile(script, text, 0o600)); err != nil {
				t.Fatal(err)
			}
			checks := map[string]int{}
			_, err := checkUntilStill([]string{program, script}, func(path string) (*checkedFile, error) {
				checks[path]++
				file, err := checkFile(path, sha256.Sum256(text))
				for err == nil && path == script && checks[path] <= c.times && file.still() { // file times move in ticks
					err = c.change(path)
				}
				return file, err
			})
			if (err == nil) != (c.failure == "") || err != nil && !strings.Contains(err.Error(), c.failure) {
				t.Errorf("got %v, want %q", err, c.failure)
			}
			if checks[program] != 1 || checks[script] != c.checks {
				t.Errorf("the files were checked %d and %d times, want 1 and %d", checks[program], checks[script], c.checks)
			}
		})
	}
}
