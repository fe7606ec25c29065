package trust

import (
	"crypto/rand"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"software.sslmate.com/src/go-pkcs12"
)

// The files that Export writes.
const (
	caFile     = "ca.pem"
	bundleFile = "bundle.pem"
	javaFile   = "java.p12"
	wgetFile   = "wgetrc"
)

// Export writes the files that Env names into dir, making it if need be. They
// trust this machine's roots too, since most variables replace those.
func Export(caPEM []byte, dir string) error { return ExportAs(caPEM, dir, dir) }

// ExportAs is Export for files that clients will find in another folder, such
// as one in an image.
func ExportAs(caPEM []byte, dir, seenAs string) error {
	ours, err := parseCA(caPEM)
	if err != nil {
		return fmt.Errorf("the CA: %w", err)
	}
	if seenAs, err = Folder(seenAs); err != nil {
		return err
	}
	system, err := systemRoots()
	if err != nil {
		return err
	}
	all := slices.Concat(ours, system.without(ours))
	store, err := javaStore(all)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	folder, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer folder.Close()
	for name, content := range map[string][]byte{
		caFile:     ours.pem(),
		bundleFile: all.pem(),
		javaFile:   store,
		wgetFile:   fmt.Appendf(nil, "ca_certificate = %s\n", filepath.Join(seenAs, bundleFile)),
	} {
		if err := replaceFile(folder, name, content); err != nil {
			return err
		}
	}
	return nil
}

// javaStore has no password. Its content is public, and deriving a key would
// slow both the export and every start of Java.
func javaStore(all roots) ([]byte, error) {
	entries := make([]pkcs12.TrustStoreEntry, len(all))
	for i, der := range all {
		// Java keeps one entry a name, and two roots can share a subject.
		entries[i] = pkcs12.TrustStoreEntry{Cert: &x509.Certificate{Raw: der}, FriendlyName: "root-" + strconv.Itoa(i)}
	}
	return pkcs12.Passwordless.EncodeTrustStoreEntries(entries, "")
}

// replaceFile never shows a client half a file, and makes it readable to all whatever the umask.
func replaceFile(folder *os.Root, name string, content []byte) error {
	draft := name + "." + rand.Text()
	err := folder.WriteFile(draft, content, 0o644)
	if err == nil {
		err = folder.Chmod(draft, 0o644)
	}
	if err == nil {
		err = folder.Rename(draft, name)
	}
	if err != nil {
		_ = folder.Remove(draft) // it may not have been made
		return fmt.Errorf("writing %s: %w", filepath.Join(folder.Name(), name), errors.Unwrap(err))
	}
	return nil
}
