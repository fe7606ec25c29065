package pemfile

import (
	"crypto/x509"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/postern-proxy/postern/internal/testenv"
)

func TestABundleGivesEveryRootOrSaysWhyNot(t *testing.T) {
	want := x509.NewCertPool()
	root := func() string {
		text, err := os.ReadFile(testenv.NewCA(t).File)
		if err != nil || !want.AppendCertsFromPEM(text) {
			t.Fatal(err)
		}
		return string(text)
	}
	a, b := root(), root()
	for name, c := range map[string]struct{ text, problem string }{
		"plain":         {a + b, ""},
		"Windows":       {strings.ReplaceAll("\ufeff"+a+"\ufeff"+b, "\n", "\r\n"), ""},
		"with comments": {"Root A\n" + a + "# -----BEGIN CERTIFICATE-----\n" + b, ""},
		"cut short":     {a + b[:100], "damaged"},
		"run together":  {strings.TrimSpace(a) + b, "damaged"},
		"indented":      {a + "  " + b, "damaged"},
		"empty":         {"", "no PEM certificate"},
		"endless":       {a + b + strings.Repeat("\n", maxBundleSize), "larger than 16 MiB"},
	} {
		path := filepath.Join(t.TempDir(), "roots.pem")
		if err := os.WriteFile(path, []byte(c.text), 0o600); err != nil {
			t.Fatal(err)
		}
		text, err := Bundle(path)
		got := x509.NewCertPool()
		got.AppendCertsFromPEM(text)
		if c.problem == "" && !got.Equal(want) || c.problem != "" && (err == nil || !strings.Contains(err.Error(), c.problem)) {
			t.Errorf("%s: error %v", name, err)
		}
	}
}
