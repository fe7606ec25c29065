// Package trust makes a sandbox's clients trust Postern's CA, through files and
// variables or through the system store. It needs only the public ca.pem.
package trust

import (
	"bytes"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
)

const (
	certificateType = "CERTIFICATE"
	maxFileSize     = 16 << 20 // a system bundle is about 200 KiB
)

// systemBundles are where each system keeps its roots. The first that exists counts.
var systemBundles = []string{
	"/etc/ssl/certs/ca-certificates.crt", // Debian, Alpine, Arch
	"/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
	"/etc/pki/tls/certs/ca-bundle.crt",
	"/etc/ssl/ca-bundle.pem", // SUSE
	"/etc/ssl/cert.pem",      // macOS, BSD
}

// roots is a list of certificates, each in DER.
type roots [][]byte

// ReadCA reads a ca.pem, and checks that it holds CA certificates and nothing else.
func ReadCA(path string) ([]byte, error) {
	text, err := readBounded(os.Open(path))
	if err != nil {
		return nil, err
	}
	if _, err := parseCA(text); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return text, nil
}

// parseCA is strict, since what it returns is copied into images.
func parseCA(text []byte) (roots, error) {
	var found roots
	text = bytes.TrimPrefix(text, []byte("\ufeff"))
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		if block.Type != certificateType {
			return nil, fmt.Errorf("it holds a %q block: give the public ca.pem, which has only certificates", block.Type)
		}
		certificate, err := x509.ParseCertificate(block.Bytes)
		if err != nil {
			return nil, fmt.Errorf("certificate %d: %w", len(found)+1, err)
		}
		if !certificate.IsCA {
			return nil, fmt.Errorf("certificate %d (%q) is not a CA", len(found)+1, certificate.Subject)
		}
		found = append(found, block.Bytes)
	}
	if len(found) != bytes.Count(text, []byte("-----BEGIN ")) {
		return nil, errors.New("a PEM block is damaged or cut short")
	}
	if len(found) == 0 {
		return nil, errors.New("it holds no PEM certificate")
	}
	return found.without(nil), nil
}

// decodeBundle leaves the certificates unparsed: that would cost milliseconds,
// and Go turns down some old roots that other clients accept.
func decodeBundle(text []byte) (found roots) {
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == certificateType {
			found = append(found, block.Bytes)
		}
	}
	return found
}

// systemRoots is empty in an image that has no bundle.
func systemRoots() (roots, error) {
	for _, path := range systemBundles {
		if text, err := readBounded(os.Open(path)); !errors.Is(err, fs.ErrNotExist) {
			return decodeBundle(text), err
		}
	}
	return nil, nil
}

// without returns each of r that is not in others, once.
func (r roots) without(others roots) roots {
	seen := make(map[string]bool, len(r)+len(others))
	for _, der := range others {
		seen[string(der)] = true
	}
	return slices.DeleteFunc(slices.Clone(r), func(der []byte) bool {
		repeated := seen[string(der)]
		seen[string(der)] = true
		return repeated
	})
}

func (r roots) pem() []byte {
	var text bytes.Buffer
	for _, der := range r {
		_ = pem.Encode(&text, &pem.Block{Type: certificateType, Bytes: der}) // a Buffer takes every write
	}
	return text.Bytes()
}

// readBounded reads and closes the file that an Open returned.
func readBounded(file *os.File, err error) ([]byte, error) {
	if err != nil {
		return nil, err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, maxFileSize+1))
	if len(text) > maxFileSize {
		return nil, fmt.Errorf("%s is larger than %d MiB", file.Name(), maxFileSize>>20)
	}
	return text, err
}
