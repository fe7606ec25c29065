package admintls

import (
	"encoding/pem"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/caddyserver/certmagic"

	"github.com/postern-proxy/postern/internal/testenv"
	"github.com/postern-proxy/postern/rules"
	"github.com/postern-proxy/postern/test/rig"
)

func TestRenewedFilesAreServedOnceBothAreThere(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ca, dir, warnings := testenv.NewCA(t), t.TempDir(), 0
		files := rules.Admin{CertFile: filepath.Join(dir, "cert"), KeyFile: filepath.Join(dir, "key")}
		opts := Options{Admin: files, Warn: func(error) { warnings++ }}
		renew := func(name string) (writeKey func()) {
			leaf := ca.Leaf(name)
			key, err := certmagic.PEMEncodePrivateKey(leaf.PrivateKey)
			rig.Check(t, err)
			rig.Check(t, os.WriteFile(files.CertFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: leaf.Leaf.Raw}), 0o600))
			return func() { rig.Check(t, os.WriteFile(files.KeyFile, key, 0o600)) }
		}
		writeKey := renew("old.example.com")
		if _, err := Config(t.Context(), opts); err == nil {
			t.Error("started with no key")
		}
		writeKey()
		config, err := Config(t.Context(), opts)
		rig.Check(t, err)
		served := func() string {
			time.Sleep(2 * time.Second)
			pair, err := config.GetCertificate(nil)
			rig.Check(t, err)
			return pair.Leaf.DNSNames[0]
		}

		writeKey = renew("new.example.com")
		rig.Equal(t, "half renewed", served(), "old.example.com")
		rig.Equal(t, "still half renewed", served(), "old.example.com")
		rig.Equal(t, "warnings", warnings, 1)
		writeKey()
		rig.Equal(t, "renewed", served(), "new.example.com")
	})
}
